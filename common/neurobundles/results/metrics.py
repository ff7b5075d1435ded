"""Overlap and surface distances between a mask and its label."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from scipy.spatial import KDTree

from ..data.geometry import bounding_box
from ..data.labels import IGNORED_CLASS

DISTANCES = ("asd_mm", "hd95_mm", "hd_mm")
REACH = 12  # voxels
LOOKS_PER_VOXEL = 30  # of the target; a tree of them costs about as much


def compare(predicted: np.ndarray, label: np.ndarray, spacing_mm: Sequence[float]) -> dict[str, float]:
    """Dice, the wrong voxels, and distances between the centres of the two masks' surface voxels.

    `asd_mm` is the mean over both surfaces' voxels, `hd95_mm` the larger of the two one-way 95th percentiles and
    `hd_mm` the maximum. With one mask empty, Dice is 0 and distances are infinite; with both, all are NaN.
    """
    both, marked, true = (int(np.count_nonzero(mask)) for mask in (predicted & label, predicted, label))
    scores: dict[str, float] = {"false_positives": marked - both, "false_negatives": true - both}
    scores["dice"] = 2 * both / (marked + true) if marked + true else math.nan
    if not (marked and true):
        return scores | dict.fromkeys(DISTANCES, math.inf if marked + true else math.nan)
    box = bounding_box(predicted | label)
    first, second = (np.ascontiguousarray(np.pad(surface_of(mask[box]), REACH)) for mask in (predicted, label))
    ways = [_distances(first, second, spacing_mm), _distances(second, first, spacing_mm)]
    return scores | {
        "asd_mm": float(np.concatenate(ways).mean()),
        "hd95_mm": max(float(np.percentile(way, 95)) for way in ways),
        "hd_mm": max(float(way.max()) for way in ways),
    }


def compare_classes(
    predicted: np.ndarray, label: np.ndarray, names: Sequence[str], spacing_mm: Sequence[float]
) -> dict[str, dict[str, float]]:
    """`compare` for each class of two arrays of class numbers, of which `label` is not empty.

    Where `label` is `IGNORED_CLASS`, both count as background.
    """
    box = bounding_box((predicted | label) > 0)
    predicted, label = np.ascontiguousarray(predicted[box]), np.ascontiguousarray(label[box])
    if (is_ignored := label == IGNORED_CLASS).any():
        predicted, label = predicted * ~is_ignored, label * ~is_ignored

    def scores_of(number: int) -> dict[str, float]:
        return compare(predicted == number, label == number, spacing_mm)

    with ThreadPoolExecutor(2) as pool:  # more would only add to the memory, as the next case runs meanwhile
        return dict(zip(names, pool.map(scores_of, range(1, len(names) + 1)), strict=True))


def surface_of(mask: np.ndarray) -> np.ndarray:
    """The voxels with a face on the outside. Shifted slices are several times faster than SciPy's erosion."""
    padded, interior = np.pad(mask, 1), mask.copy()
    for axis in range(mask.ndim):
        for shifted in (slice(None, -2), slice(2, None)):
            interior &= padded[tuple(shifted if other == axis else slice(1, -1) for other in range(mask.ndim))]
    return np.asarray(mask & ~interior)


def _distances(source: np.ndarray, target: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """From each voxel of `source` to the nearest of `target`. Both have an empty margin of `REACH`.

    Most are near, and are found by looking at ever further neighbours. A tree is built only for the rest.
    """
    steps = np.indices((2 * REACH + 1,) * 3).reshape(3, -1).T - REACH
    lengths = np.linalg.norm(steps * spacing_mm, axis=1)
    order = np.argsort(lengths)[1 : np.count_nonzero(lengths <= REACH * min(spacing_mm))]
    offsets, lengths = steps[order] @ np.array(target.strides), lengths[order]
    left, found = np.flatnonzero(source & ~target), [np.zeros(np.count_nonzero(source & target))]
    looks_left, first = LOOKS_PER_VOXEL * np.count_nonzero(target), 0
    while left.size and first < len(offsets) and looks_left > 0:
        last = 2 * first + 6
        hits = target.ravel().take(offsets[first:last, None] + left)
        is_found = hits.any(0)
        found.append(lengths[first + hits[:, is_found].argmax(0)])
        left, first, looks_left = left[~is_found], last, looks_left - hits.size
    if left.size:
        tree = KDTree(
            _places(np.flatnonzero(target), target.shape, spacing_mm), balanced_tree=False, compact_nodes=False
        )
        found.append(tree.query(_places(left, target.shape, spacing_mm))[0])
    return np.concatenate(found)


def _places(flat: np.ndarray, shape: Sequence[int], spacing_mm: Sequence[float]) -> np.ndarray:
    return np.asarray(np.stack(np.unravel_index(flat, shape), axis=1) * spacing_mm)
