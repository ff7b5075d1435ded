"""Blank slices and contrasts that lack a part of the brain, on the MNI152 template."""

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from scipy import ndimage

from neurobundles.extraction.transform import ExtractBraind
from neurobundles.qc.coverage import CheckCoveraged
from tests.anatomy import template_head, template_t2

(T1, AFFINE), T2 = template_head(2), template_t2(2)
BRAIN = T1 > 0
PLANES = np.arange(T1.shape[2])
BELOW_THE_TOP = np.flatnonzero(BRAIN.any((0, 1)))[-1] - 12 > PLANES
HEAD = ndimage.binary_dilation(BRAIN, iterations=12)


def placed(*channels):
    return MetaTensor(torch.from_numpy(np.stack(channels).astype(np.float32)), affine=torch.from_numpy(AFFINE))


def warnings_of(t1, t2, **more):
    return CheckCoveraged(["T1", "T2"])({"image": placed(t1, t2), "warnings": [], **more})["warnings"]


@pytest.mark.parametrize(
    "t2",
    [T2, T2 + 50 * ndimage.binary_dilation(BRAIN, iterations=2), T2 + 50 * HEAD, T2 * (T2 < 220), T2 - 70],
    ids=["alike", "stripped loosely", "whole head", "fluid at 0", "shifted"],
)
def test_other_stripping_is_no_fault(t2):
    assert warnings_of(T1, t2) == []


@pytest.mark.parametrize(("name", "cuts"), [("T1", (BELOW_THE_TOP, 1)), ("T2", (1, BELOW_THE_TOP))])
@pytest.mark.parametrize("more", [{}, {"mask": placed(BRAIN)}], ids=["stripped", "with a mask"])
def test_the_contrast_that_lacks_the_top_is_named(name, cuts, more):
    (warning,) = warnings_of(T1 * cuts[0], T2 * cuts[1], **more)
    assert warning.startswith(f"its {name} lacks")
    assert warning.endswith("at the top")


@pytest.mark.parametrize("blank", [[41], [30, 31, 32, 50]])
def test_blank_slices_are_counted(blank):
    (warning,) = warnings_of(T1 * ~np.isin(PLANES, blank), T2)
    assert warning.startswith(f"its T1 has {len(blank)} blank slice")


def test_a_mask_is_held_against_the_brain():
    brains = [ExtractBraind().find(placed(T1))]
    assert warnings_of(T1, T2, mask=placed(ndimage.binary_erosion(BRAIN)), brains=brains) == []
    (warning,) = warnings_of(T1, T2, mask=placed(BRAIN & BELOW_THE_TOP), brains=brains)
    assert warning.startswith("its mask lacks")
