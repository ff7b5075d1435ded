"""Blob clean-up (Lai 2015): small islands go, and small holes are filled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform
from monai.utils import convert_to_dst_type, convert_to_numpy
from scipy import ndimage

from ..data.geometry import bounding_box
from .components import components_of, large_components


def clean_blobs(
    classes: np.ndarray,
    spacing_mm: Sequence[float],
    min_mm3: float,
    by_centroid: bool = False,
    raw_centroids: bool = False,
) -> np.ndarray:
    """Remove blobs under `min_mm3` but each class's largest; then fill enclosed holes under it.

    Blobs are connected by faces. A hole takes the class that shares most faces with it. With `by_centroid` it takes
    the class whose centroid is nearest, which is Lai's rule and suits only classes that lie apart. With
    `raw_centroids` those still include the islands, as in the paper.
    """
    cleaned = classes.copy()
    if min_mm3 <= 0 or not classes.any():
        return cleaned
    least_voxels = min_mm3 / float(np.prod(spacing_mm))
    box = bounding_box(classes > 0)
    before, after = classes[box], cleaned[box]
    present = np.unique(before[before > 0])
    for value in present:
        of_class = before == value
        after[of_class & ~large_components(of_class, least_voxels)] = 0
    # The padding joins all background that reaches the box's edge into component 1, the outside.
    gaps, sizes = components_of(np.pad(after == 0, 1, constant_values=True))
    gaps = gaps[(slice(1, -1),) * classes.ndim]
    holes = 2 + np.flatnonzero(sizes[2:] < least_voxels)
    if holes.size:
        if by_centroid:
            choices = _nearest_centroids(before if raw_centroids else after, present, gaps, holes, spacing_mm)
        else:
            choices = _most_shared_faces(after, present, gaps, holes)
        filling = np.zeros(len(sizes), after.dtype)
        filling[holes] = present[choices]
        after += filling[gaps]
    return cleaned


def _nearest_centroids(
    classes: np.ndarray, present: np.ndarray, gaps: np.ndarray, holes: np.ndarray, spacing_mm: Sequence[float]
) -> np.ndarray:
    centroids = [np.argwhere(classes == value).mean(axis=0) for value in present]
    centres = np.array(ndimage.center_of_mass(gaps > 0, gaps, holes))
    return np.asarray(np.linalg.norm((centres[:, None] - centroids) * spacing_mm, axis=2).argmin(axis=1))


def _most_shared_faces(classes: np.ndarray, present: np.ndarray, gaps: np.ndarray, holes: np.ndarray) -> np.ndarray:
    voxels = np.argwhere(np.isin(gaps, holes))
    rows = np.searchsorted(holes, gaps[tuple(voxels.T)])
    faces = np.zeros((len(holes), len(present)), int)
    steps = np.eye(classes.ndim, dtype=int)
    for step in (*steps, *-steps):
        neighbours = classes[tuple((voxels + step).T)]  # an enclosed hole never touches the array's edge
        np.add.at(faces, (rows[neighbours > 0], np.searchsorted(present, neighbours[neighbours > 0])), 1)
    return np.asarray(faces.argmax(axis=1))


class CleanBlobsd(MapTransform):
    """`clean_blobs` for channel-first arrays, tensors and MetaTensors. A `min_mm3` of 0 turns it off.

    One channel holds class numbers or label values. Several are one-hot with the background first or, if they do not
    add up to one, a mask each. Without `spacing_mm`, a MetaTensor's own voxel size counts, and otherwise 1 mm.
    """

    def __init__(
        self,
        keys: KeysCollection,
        min_mm3: float,
        by_centroid: bool = False,
        raw_centroids: bool = False,
        spacing_mm: Sequence[float] | None = None,
        allow_missing_keys: bool = False,
    ) -> None:
        super().__init__(keys, allow_missing_keys)
        self.min_mm3, self.spacing_mm = min_mm3, spacing_mm
        self.by_centroid, self.raw_centroids = by_centroid, raw_centroids

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        case = dict(data)
        for key in self.key_iterator(case) if self.min_mm3 > 0 else ():
            volume = case[key]
            own_spacing = volume.pixdim.tolist() if isinstance(volume, MetaTensor) else [1.0] * (volume.ndim - 1)
            cleaned = self._cleaned(convert_to_numpy(volume), self.spacing_mm or own_spacing)
            case[key] = convert_to_dst_type(cleaned, volume)[0]
        return case

    def _cleaned(self, channels: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
        def clean(classes: np.ndarray) -> np.ndarray:
            return clean_blobs(classes, spacing_mm, self.min_mm3, self.by_centroid, self.raw_centroids)

        is_discrete = channels.dtype.kind != "f" or np.array_equal(channels, channels.round())
        if not is_discrete:
            raise ValueError("CleanBlobsd takes classes or one-hot masks, not probabilities; apply AsDiscreted first")
        if len(channels) > 1 and np.all(channels.sum(0) == 1):
            classes = clean(channels.argmax(0))
            return np.stack([classes == number for number in range(len(channels))])
        return np.stack([clean(channel) for channel in channels])
