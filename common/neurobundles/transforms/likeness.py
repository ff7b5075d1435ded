"""Judging a scan and its result against the scans that a model was trained on.

A model file keeps a short profile of each training scan. Nothing here assumes what a head looks like.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import numpy as np

from ..data.geometry import by
from .brain import Brain, thinned

QUANTILES = (0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99)
STEP_MM = 2.0
PER_CONTRAST = ("background", "quantiles", "roughness")
Profile = Mapping[str, Any]


@dataclass
class Verdict:
    faults: list[str] = field(default_factory=list)  # the case fails
    doubts: list[str] = field(default_factory=list)  # the case is flagged


def profile_of(brain: Brain) -> dict[str, Any]:
    spacing = brain.grid.spacing_mm
    coarse = tuple(
        slice(None, None, max(1, min(round(STEP_MM / mm), n // 8)))
        for mm, n in zip(spacing, brain.mask.shape, strict=True)
    )
    image, mask = brain.image[(slice(None), *coarse)], brain.mask[coarse]
    steps = []
    for axis in range(3):
        along, inside = np.moveaxis(image, 1 + axis, 1), np.moveaxis(mask, axis, 0)
        steps.append(np.diff(along, axis=1)[:, inside[1:] & inside[:-1]])
    edges = np.concatenate(steps, axis=1)
    profile = {
        "brain_mm3": np.count_nonzero(brain.mask) * spacing.prod(),
        "extent_mm": brain.mask.shape * spacing,
        "spacing_mm": spacing,
        "tilt_degrees": brain.grid.tilt_degrees,
        "background": brain.background,
        "quantiles": [
            np.quantile(thinned(channel[mask]), QUANTILES) if mask.any() else np.zeros(9) for channel in image
        ],
        "roughness": (edges**2).sum(axis=1) / max(2 * edges.shape[1], 1),  # 1 for white noise
        "shared_edges": [_correlation(np.abs(edges[0]), np.abs(other)) for other in edges[1:]],
    }
    return {name: np.round(np.asarray(value, float), 4).tolist() for name, value in profile.items()}


def of_one_contrast(profile: Profile, index: int) -> dict[str, Any]:
    """What `profile_of` gives for that contrast alone."""
    return {**profile, "shared_edges": [], **{name: [profile[name][index]] for name in PER_CONTRAST}}


def judge_scan(scan: Profile, training: Sequence[Profile], channels: Sequence[str]) -> Verdict:
    verdict = Verdict()
    if training:
        known = {name: np.array([profile[name] for profile in training]) for name in scan}
        _judge_size(scan, known, verdict)
        if not verdict.faults:
            _judge_contrast(scan, known, channels, verdict)
        if not verdict.faults:
            verdict.faults += judge_pairing(scan, training, channels)
    return verdict


def judge_pairing(scan: Profile, others: Sequence[Profile], channels: Sequence[str]) -> list[str]:
    """Whether the contrasts are swapped or out of register, by how they relate in `others`."""
    quantiles, known = np.array(scan["quantiles"]), np.array([profile["quantiles"] for profile in others])
    orders = permutations(range(len(channels))) if len(channels) <= 4 else [tuple(range(len(channels)))]
    distances = {order: np.abs(quantiles[list(order)] - known).mean(axis=(1, 2)).min() for order in orders}
    best = min(distances, key=distances.__getitem__)
    if distances[best] < 0.5 * distances[tuple(range(len(channels)))] - 0.02:
        return [f"{' and '.join(name for index, name in enumerate(channels) if best[index] != index)} look swapped"]
    least = np.min([profile["shared_edges"] for profile in others], axis=0)
    return [
        f"{name} is not aligned with {channels[0]}: their edges correlate at {found:.2f}, in training at {usual:.2f}"
        for name, found, usual in zip(channels[1:], scan["shared_edges"], least, strict=True)
        if usual > 0.15 and found < 0.5 * usual
    ]


def judge_volumes(volumes_mm3: Mapping[str, float], training: Sequence[Profile]) -> Verdict:
    if not any(volumes_mm3.values()):
        return Verdict(faults=["the network found nothing to label"])
    verdict = Verdict()
    for name, volume in volumes_mm3.items():
        known = [profile["class_mm3"][name] for profile in training if name in profile["class_mm3"]]
        if known and not 0.5 * min(known) <= volume <= 1.5 * max(known):
            verdict.doubts.append(
                f"{name} is {volume:,.0f} mm³; in training it was {min(known):,.0f} to {max(known):,.0f}"
            )
    return verdict


def _judge_size(scan: Profile, known: Mapping[str, np.ndarray], verdict: Verdict) -> None:
    spacing, spacings = np.array(scan["spacing_mm"]), known["spacing_mm"]
    coarser, finer = (spacing / spacings.max(axis=0)).max(), (spacings.min(axis=0) / spacing).max()
    if coarser > 1.9 or finer > 8:
        message = f"its voxels are {by(spacing)} mm; in training they were about {by(np.median(spacings, axis=0))} mm"
        (verdict.faults if max(coarser, finer) > 12 else verdict.doubts).append(message)
    size, least, most = scan["brain_mm3"], known["brain_mm3"].min(), known["brain_mm3"].max()
    extent, extents = np.array(scan["extent_mm"]), known["extent_mm"]
    sizes = f"it fills {size / 1000:,.4g} ml; the training scans filled {least / 1000:,.4g} to {most / 1000:,.4g} ml"
    if size > 1.4 * most:
        advice = "if it is a whole head, remove the skull or give a brain mask"
        (verdict.faults if size > 1.8 * most else verdict.doubts).append(f"{sizes}; {advice}")
    elif size < 0.65 * least:
        (verdict.faults if size < 0.25 * least else verdict.doubts).append(sizes)
    elif (extent < 0.72 * extents.min(axis=0)).any() or (extent > 1.3 * extents.max(axis=0)).any():
        verdict.doubts.append(
            f"it spans {by(extent.round())} mm; in training about {by(np.median(extents, axis=0).round())}"
        )
    if scan["tilt_degrees"] > known["tilt_degrees"].max() + 20:
        verdict.doubts.append(f"it is tilted by {scan['tilt_degrees']:.0f}°, far more than any training scan")


def _judge_contrast(scan: Profile, known: Mapping[str, np.ndarray], channels: Sequence[str], verdict: Verdict) -> None:
    for index, name in enumerate(channels):
        roughness, usual = scan["roughness"][index], known["roughness"][:, index]
        histogram = np.abs(np.array(scan["quantiles"][index]) - known["quantiles"][:, index]).mean(axis=1).min()
        signal, signals = -scan["background"][index], -known["background"][:, index]
        if roughness > max(0.9, 1.3 * usual.max()):
            verdict.faults.append(f"its {name} is noise: neighbouring voxels are unrelated")
        elif roughness > 2.5 * usual.max() or roughness < 0.25 * usual.min():
            verdict.doubts.append(
                f"its {name} is far {'noisier' if roughness > usual.max() else 'smoother'} than in training"
            )
        elif histogram > 0.25 or not signals.min() - 0.5 * abs(signals.min()) <= signal <= 2 * abs(signals.max()) + 1:
            verdict.doubts.append(f"the intensities of its {name} are unlike those of any training scan")


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if first.size and first.std() and second.std() else 0.0
