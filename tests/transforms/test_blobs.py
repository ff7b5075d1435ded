import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor

from neurobundles.transforms.blobs import CleanBlobsd, clean_blobs


def flood(volume):
    """Each face-connected blob's value and voxels."""
    unseen = set(np.ndindex(volume.shape))
    for first in np.ndindex(volume.shape):
        if first in unseen:
            blob = [first]
            unseen.remove(first)
            for voxel in blob:
                for step in [*np.eye(3, dtype=int), *-np.eye(3, dtype=int)]:
                    if (near := tuple(voxel + step)) in unseen and volume[near] == volume[first]:
                        unseen.remove(near)
                        blob.append(near)
            yield volume[first], np.array(blob)


def naive_clean(volume, spacing, min_mm3):
    volume, blobs = volume.copy(), list(flood(volume))
    for value, voxels in blobs:
        largest = max((other for same, other in blobs if same == value), key=len)
        if value and voxels is not largest and len(voxels) * np.prod(spacing) < min_mm3:
            volume[tuple(voxels.T)] = 0
    centroids = {value: np.argwhere(volume == value).mean(0) for value in (1, 2) if (volume == value).any()}
    for value, voxels in list(flood(volume)):
        is_outside = voxels.min() == 0 or (voxels == np.array(volume.shape) - 1).any()
        if not value and not is_outside and len(voxels) * np.prod(spacing) < min_mm3:
            centre = voxels.mean(0)
            volume[tuple(voxels.T)] = min(centroids, key=lambda v: np.linalg.norm((centroids[v] - centre) * spacing))
    return volume


@given(
    st.integers(0, 10**6),
    st.sampled_from([(0.2, 0.4, 0.4), (0.7, 0.15, 0.15), (0.25, 0.75, 0), (1, 0, 0)]),
    st.sampled_from([(1, 1, 1), (2, 2, 2), (0.5, 1, 3)]),
    st.sampled_from([2, 9, 40, 5000]),
)
def test_it_is_the_naive_clean_up(seed, shares, spacing, min_mm3):
    volume = np.random.default_rng(seed).choice(3, (7, 8, 9), p=shares).astype(np.uint8)
    np.testing.assert_array_equal(clean_blobs(volume, spacing, min_mm3), naive_clean(volume, spacing, min_mm3))


@pytest.mark.parametrize(("mm", "island_stays"), [(1.0, False), (2.0, True)])
def test_the_threshold_is_in_cubic_millimetres_and_the_largest_blob_stays(mm, island_stays):
    volume = torch.zeros(1, 20, 8, 8, dtype=torch.uint8)
    volume[0, 1:6, 1:6, 1:6], volume[0, 10:14, :4, :4], volume[0, 3, 3, 3] = 1, 1, 0
    cleaned = CleanBlobsd("pred", 500)({"pred": MetaTensor(volume, affine=np.diag([mm, mm, mm, 1]))})["pred"]
    assert cleaned.sum() == 125 + 64 * island_stays
    assert volume[0, 3, 3, 3] == 0
