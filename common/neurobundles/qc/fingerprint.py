"""The summary statistics of a scan that a model file keeps for each of its training scans."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from monai.data import MetaTensor

from ..transforms.brain import subsample
from ..transforms.grids import spacing_of

QUANTILES = (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)
STEP_MM = 2.0
PER_CONTRAST = ("background", "quantiles", "roughness")
Fingerprint = Mapping[str, Any]


def scan_digest(image: MetaTensor, channel: int = 0) -> str:
    """Recognises a z-scored brain under another name, format, axis order or intensity scale."""
    is_bright = image.as_tensor().numpy()[channel, ::2, ::2, ::2] > 0
    return hashlib.sha256(np.packbits(is_bright).tobytes()).hexdigest()[:16]


def fingerprint_of(case: Mapping[str, Any]) -> dict[str, Any]:
    """Of a case that is cropped to its brain and z-scored."""
    spacing = spacing_of(case["image"])
    whole_image, whole_mask = case["image"].as_tensor().numpy(), case["mask"].as_tensor()[0].numpy()
    coarse = tuple(
        slice(None, None, max(1, min(round(STEP_MM / mm), n // 8)))
        for mm, n in zip(spacing, whole_mask.shape, strict=True)
    )
    image, mask = whole_image[(slice(None), *coarse)], whole_mask[coarse]
    steps = []
    for axis in range(3):
        along, inside = np.moveaxis(image, 1 + axis, 1), np.moveaxis(mask, axis, 0)
        steps.append(np.diff(along, axis=1)[:, inside[1:] & inside[:-1]])
    edges = np.concatenate(steps, axis=1)
    fingerprint = {
        "brain_mm3": np.count_nonzero(whole_mask) * spacing.prod(),
        "extent_mm": whole_mask.shape * spacing,
        "spacing_mm": spacing,
        "tilt_degrees": case["grid"].tilt_degrees,
        "background": case["background"],
        "quantiles": [
            np.quantile(subsample(channel[mask]), QUANTILES) if mask.any() else np.zeros(9) for channel in image
        ],
        "roughness": (edges**2).sum(axis=1) / max(2 * edges.shape[1], 1),  # 1 for white noise
        "shared_edges": [_correlation(np.abs(edges[0]), np.abs(other)) for other in edges[1:]],
    }
    return {name: np.round(np.asarray(value, float), 4).tolist() for name, value in fingerprint.items()}


def of_one_contrast(fingerprint: Fingerprint, index: int) -> dict[str, Any]:
    """What `fingerprint_of` gives for that contrast alone."""
    return {**fingerprint, "shared_edges": [], **{name: [fingerprint[name][index]] for name in PER_CONTRAST}}


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if first.size and first.std() and second.std() else 0.0
