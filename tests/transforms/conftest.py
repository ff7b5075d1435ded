import numpy as np
import pytest

from tests.anatomy import template_head, template_t2, with_skull


@pytest.fixture(scope="session")
def head():
    return with_skull(*template_head(2), np.random.default_rng(0))


@pytest.fixture(scope="session")
def pair():
    t1, affine = template_head(2)
    return t1, template_t2(2), affine
