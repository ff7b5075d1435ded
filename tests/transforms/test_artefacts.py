import numpy as np
import pytest
import torch

from neurobundles.transforms.artefacts import ARTEFACTS, Site
from tests.anatomy import template_head

SITE = Site(np.array([2.0, 2, 2]), np.array([16.0, 14, 12]), reach_mm=18)


@pytest.fixture(scope="module")
def image():
    block = template_head(2)[0][20:52, 40:68, 20:44]
    return torch.from_numpy(block / np.median(block))[None]


@pytest.mark.parametrize("artefact", dict.fromkeys(form for forms in ARTEFACTS.values() for form in forms))
def test_stronger_damage_changes_more_and_gives_magnitudes(image, artefact):
    sound, changes = image.clone(), {}
    for strength in (0.15, 1):
        copies = torch.stack([artefact(image, SITE, strength, np.random.default_rng(seed)) for seed in range(8)])
        assert (copies.dtype, copies.shape[1:]) == (image.dtype, image.shape)
        assert 0 <= copies.min() <= copies.max() < np.inf
        changes[strength] = (copies - image).abs().mean()
    assert changes[1] > 1.5 * changes[0.15] > 0
    assert torch.equal(image, sound)
