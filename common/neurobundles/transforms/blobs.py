"""Blob clean-up (Lai 2015): small islands go, and small holes are filled."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.config import KeysCollection
from monai.data import MetaTensor
from monai.transforms import MapTransform
from scipy import ndimage

from ..data.geometry import bounding_box


def clean_blobs(classes: np.ndarray, spacing_mm: Sequence[float], min_mm3: float) -> np.ndarray:
    """Remove blobs under `min_mm3` but each class's largest; then fill enclosed holes under it.

    Blobs are connected by faces. A hole goes to the class whose centroid is nearest to its own.
    """
    cleaned = classes.copy()
    if min_mm3 <= 0 or not classes.any():
        return cleaned
    least = min_mm3 / float(np.prod(spacing_mm))
    crop = cleaned[bounding_box(classes > 0)]
    centroids = {}
    for number in np.unique(crop[crop > 0]):
        blobs, sizes = _blobs(crop == number)
        is_small = sizes < least
        is_small[0] = is_small[1 + sizes[1:].argmax()] = False
        crop[is_small[blobs]] = 0
        centroids[number] = np.argwhere(crop == number).mean(axis=0)
    # The frame joins all background that reaches the box's edge into blob 1, the outside.
    blobs, sizes = _blobs(np.pad(crop == 0, 1, constant_values=True))
    blobs = blobs[1:-1, 1:-1, 1:-1]
    holes = 2 + np.flatnonzero(sizes[2:] < least)
    if holes.size:
        centres = np.array(ndimage.center_of_mass(blobs > 0, blobs, holes))
        distances = np.linalg.norm((centres[:, None] - list(centroids.values())) * spacing_mm, axis=2)
        filling = np.zeros(len(sizes), crop.dtype)
        filling[holes] = np.array(list(centroids))[distances.argmin(axis=1)]
        crop += filling[blobs]
    return cleaned


def _blobs(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    blobs, _ = ndimage.label(mask)
    return blobs, np.bincount(blobs.ravel())


class CleanBlobsd(MapTransform):
    """`clean_blobs` for one-channel MetaTensors of class numbers. A `min_mm3` of 0 turns it off."""

    def __init__(self, keys: KeysCollection, min_mm3: float) -> None:
        super().__init__(keys)
        self.min_mm3 = min_mm3

    def __call__(self, data: Mapping[Any, Any]) -> dict[Any, Any]:
        case = dict(data)
        for key in self.key_iterator(case):
            classes = case[key]
            cleaned = clean_blobs(classes[0].cpu().numpy(), classes.pixdim.tolist(), self.min_mm3)
            case[key] = MetaTensor(torch.from_numpy(cleaned)[None].to(classes.device), meta=classes.meta)
        return case
