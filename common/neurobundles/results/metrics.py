"""Overlap and surface distances between a mask and its truth."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from ..data.geometry import bounding_box

DISTANCES = ("asd_mm", "hd95_mm", "hd_mm")


def compare(predicted: np.ndarray, truth: np.ndarray, spacing_mm: Sequence[float]) -> dict[str, float]:
    """Dice, the wrong voxels, and distances between the centres of the two masks' surface voxels.

    `asd_mm` is the mean over both surfaces' voxels, `hd95_mm` the larger of the two one-way 95th percentiles and
    `hd_mm` the maximum. With one mask empty, Dice is 0 and distances are infinite; with both, all are NaN.
    """
    both, marked, true = (int(np.count_nonzero(mask)) for mask in (predicted & truth, predicted, truth))
    scores: dict[str, float] = {"false_positives": marked - both, "false_negatives": true - both}
    scores["dice"] = 2 * both / (marked + true) if marked + true else math.nan
    if not (marked and true):
        return scores | dict.fromkeys(DISTANCES, math.inf if marked + true else math.nan)
    box = bounding_box(predicted | truth)
    first, second = surface_of(predicted[box]), surface_of(truth[box])
    ways = [_distances(first, second, spacing_mm), _distances(second, first, spacing_mm)]
    return scores | {
        "asd_mm": float(np.concatenate(ways).mean()),
        "hd95_mm": max(float(np.percentile(way, 95)) for way in ways),
        "hd_mm": max(float(way.max()) for way in ways),
    }


def compare_classes(
    predicted: np.ndarray, truth: np.ndarray, names: Sequence[str], spacing_mm: Sequence[float]
) -> dict[str, dict[str, float]]:
    """`compare` for each class of two arrays of class numbers, of which `truth` is not empty."""
    box = bounding_box((predicted | truth) > 0)
    predicted, truth = np.ascontiguousarray(predicted[box]), np.ascontiguousarray(truth[box])
    return {name: compare(predicted == number, truth == number, spacing_mm) for number, name in enumerate(names, 1)}


def surface_of(mask: np.ndarray) -> np.ndarray:
    """The voxels with a face on the outside. Shifted slices are several times faster than SciPy's erosion."""
    padded, interior = np.pad(mask, 1), mask.copy()
    for axis in range(mask.ndim):
        for shifted in (slice(None, -2), slice(2, None)):
            interior &= padded[tuple(shifted if other == axis else slice(1, -1) for other in range(mask.ndim))]
    return np.asarray(mask & ~interior)


def _distances(source: np.ndarray, target: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    tree = KDTree(np.argwhere(target) * spacing_mm, balanced_tree=False, compact_nodes=False)
    apart, _ = tree.query(np.argwhere(source & ~target) * spacing_mm)
    return np.concatenate([apart, np.zeros(np.count_nonzero(source & target))])
