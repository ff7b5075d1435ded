import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor

from neurobundles.transforms.blobs import CleanBlobsd, clean_blobs

STEPS = [*np.eye(3, dtype=int), *-np.eye(3, dtype=int)]


def flood(volume):
    """Each face-connected blob's value and voxels."""
    unseen = set(np.ndindex(volume.shape))
    for first in np.ndindex(volume.shape):
        if first in unseen:
            blob = [first]
            unseen.remove(first)
            for voxel in blob:
                for step in STEPS:
                    if (near := tuple(voxel + step)) in unseen and volume[near] == volume[first]:
                        unseen.remove(near)
                        blob.append(near)
            yield volume[first], np.array(blob)


def naive_clean(original, spacing, min_mm3, by_centroid, raw_centroids):
    volume, blobs = original.copy(), list(flood(original))
    for value, voxels in blobs:
        largest = max((other for same, other in blobs if same == value), key=len)
        if value and voxels is not largest and len(voxels) * np.prod(spacing) < min_mm3:
            volume[tuple(voxels.T)] = 0
    counted = original if raw_centroids else volume
    centroids = {value: np.argwhere(counted == value).mean(0) for value in (1, 2) if (original == value).any()}
    for value, voxels in list(flood(volume)):
        is_outside = voxels.min() == 0 or (voxels == np.array(volume.shape) - 1).any()
        if not value and not is_outside and len(voxels) * np.prod(spacing) < min_mm3:
            around = [volume[tuple(voxel + step)] for voxel in voxels for step in STEPS]
            nearest = min(centroids, key=lambda v: np.linalg.norm((centroids[v] - voxels.mean(0)) * spacing))
            volume[tuple(voxels.T)] = nearest if by_centroid else max(centroids, key=around.count)
    return volume


@given(
    st.integers(0, 10**6),
    st.sampled_from([(0.2, 0.4, 0.4), (0.7, 0.15, 0.15), (0.25, 0.75, 0), (1, 0, 0)]),
    st.sampled_from([(1, 1, 1), (2, 2, 2), (0.5, 1, 3)]),
    st.sampled_from([2, 9, 40, 5000]),
    st.booleans(),
    st.booleans(),
)
def test_it_is_the_naive_clean_up(seed, shares, spacing, min_mm3, by_centroid, raw_centroids):
    volume = np.random.default_rng(seed).choice(3, (7, 8, 9), p=shares).astype(np.uint8)
    np.testing.assert_array_equal(
        clean_blobs(volume, spacing, min_mm3, by_centroid, raw_centroids),
        naive_clean(volume, spacing, min_mm3, by_centroid, raw_centroids),
    )


@pytest.mark.parametrize(("mm", "island_stays"), [(1.0, False), (2.0, True)])
def test_the_threshold_is_in_cubic_millimetres_and_the_largest_blob_stays(mm, island_stays):
    volume = torch.zeros(1, 20, 8, 8, dtype=torch.uint8)
    volume[0, 1:6, 1:6, 1:6], volume[0, 10:14, :4, :4], volume[0, 3, 3, 3] = 1, 1, 0
    cleaned = CleanBlobsd("pred", 500)({"pred": MetaTensor(volume, affine=np.diag([mm, mm, mm, 1]))})["pred"]
    assert cleaned.sum() == 125 + 64 * island_stays
    assert volume[0, 3, 3, 3] == 0


def shells():
    """Three classes around one centre, and the same with specks of the outermost in the innermost."""
    radius = np.linalg.norm(np.indices((25,) * 3) - 12, axis=0)
    clean = np.select([radius < 7, radius < 9, radius < 11], [3, 2, 1]).astype(np.uint8)
    specked = clean.copy()
    specked[9:16:2, 9:16:2, 10:15:2] = 1
    return clean, specked


def test_specks_in_nested_tissues_take_the_class_around_them():
    clean, specked = shells()
    np.testing.assert_array_equal(clean_blobs(specked, (1, 1, 1), 5), clean)


@pytest.mark.parametrize("kind", [np.asarray, torch.as_tensor, MetaTensor])
@pytest.mark.parametrize("is_one_hot", [False, True])
def test_arrays_and_tensors_keep_their_kind_and_their_channels(kind, is_one_hot):
    clean, specked = (
        np.stack([volume == number for number in range(4)] if is_one_hot else [volume]).astype(np.float32)
        for volume in shells()
    )
    cleaned = CleanBlobsd("pred", 5)({"pred": kind(specked)})["pred"]
    assert (type(cleaned), cleaned.dtype) == (type(kind(specked)), kind(specked).dtype)
    np.testing.assert_array_equal(cleaned, clean)
