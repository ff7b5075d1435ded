import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import compute_average_surface_distance, compute_hausdorff_distance

from neurobundles.results.metrics import compare
from neurobundles.results.records import Record
from neurobundles.results.tables import COUNTS, SCORES, summarise


def marked(*voxels):
    mask = np.zeros((8, 8, 8), bool)
    for voxel in voxels:
        mask[voxel] = True
    return mask


def test_two_voxels_apart_in_millimetres():
    scores = compare(marked((1, 1, 1)), marked((1, 3, 2)), (1, 1.5, 4))
    assert [scores[key] for key in ("dice", "asd_mm", "hd95_mm", "hd_mm")] == [0, 5, 5, 5]


def test_a_missed_part_counts_whichever_mask_has_it():
    masks = marked((0, 0, 0)), marked((0, 0, 0), (0, 0, 4))
    for pair in (masks, masks[::-1]):
        scores = compare(*pair, (1, 1, 3))
        assert [scores[key] for key in ("dice", "asd_mm", "hd95_mm", "hd_mm")] == pytest.approx([2 / 3, 4, 11.4, 12])


def test_empty_masks():
    for pair in ((marked(), marked((1, 1, 1))), (marked((1, 1, 1)), marked())):
        assert (compare(*pair, (1, 1, 1))["dice"], compare(*pair, (1, 1, 1))["asd_mm"]) == (0, math.inf)
    assert math.isnan(compare(marked(), marked(), (1, 1, 1))["dice"])


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(st.integers(0, 10**6), st.sampled_from([(0.5, 1.0, 3.0), (1.0, 1.0, 1.0)]), st.sampled_from([0, 5, 25]))
def test_distances_are_monais(seed, spacing, gap):
    """With a wide gap, some voxels lie beyond the search among neighbours."""
    masks = np.random.default_rng(seed).random((2, 7, 30, 9)) < [[[[0.8]]], [[[0.05]]]]
    masks[1, :, :gap] = False
    pair = [torch.from_numpy(mask)[None, None] for mask in masks]
    expected = {
        "asd_mm": compute_average_surface_distance(*pair, True, symmetric=True, spacing=spacing),
        "hd95_mm": compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing),
        "hd_mm": compute_hausdorff_distance(*pair, True, spacing=spacing),
    }
    assert {key: compare(*masks, spacing)[key] for key in expected} == pytest.approx(
        {k: v.item() for k, v in expected.items()},
        rel=1e-5,  # MONAI works in fp32
    )


def test_means_leave_out_training_cases_and_count_empty_ones():
    perfect, empty = (compare(mask, marked((1, 1, 1)), (1, 1, 1)) for mask in (marked((1, 1, 1)), marked()))
    cases = [("train", perfect), ("test", perfect), ("test", empty)]
    row, _ = summarise([Record("a", "", split=split, metrics={"GM": scores}) for split, scores in cases], 3)
    assert (row["group"], row["cases"], row["empty"], row["dice"], row["hd_mm"]) == ("test", 2, 1, 0.5, 0)


@pytest.mark.parametrize(("missed", "mean"), [(0, 0.8), (5, 0.4)])
def test_the_mean_leaves_out_a_class_only_if_no_label_has_it(missed, mean):
    grey = dict.fromkeys((*SCORES, *COUNTS), 1) | {"dice": 0.8}
    fluid = grey | {"dice": 0, "false_negatives": missed}
    assert summarise([Record("a", "", split="test", metrics={"CSF": fluid, "GM": grey})], 1)[-1]["dice"] == mean
