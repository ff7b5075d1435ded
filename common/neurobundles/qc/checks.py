"""Comparing a scan and its volumes with the training scans. Nothing here assumes what a head looks like."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np

from ..data.errors import Refusal
from ..data.geometry import format_numbers
from .fingerprint import Fingerprint


@dataclass
class QCResult:
    errors: list[str] = field(default_factory=list)  # the case fails
    warnings: list[str] = field(default_factory=list)  # the case is flagged

    def enforce(self, source: object, force: bool, earlier: Sequence[str] = ()) -> list[str]:
        """Refuse a case with errors, and return its `earlier` and its new warnings. With `force`, errors are warnings.

        The earlier ones lead the refusal too, as they are often its cause.
        """
        if self.errors and not force:
            causes = "; ".join([*earlier, *self.errors])
            raise Refusal(f"{source}: {causes} (--force true segments it anyway, flagged)")
        return [*earlier, *self.errors, *self.warnings]


def check_scan(scan: Fingerprint, training: Sequence[Fingerprint], channels: Sequence[str]) -> QCResult:
    result = QCResult()
    if training:
        known = {name: np.array([fingerprint[name] for fingerprint in training]) for name in scan}
        _check_size(scan, known, result)
        if not result.errors:
            _check_contrast(scan, known, channels, result)
        if not result.errors:
            result.errors += check_pairing(scan, training, channels)
    return result


def check_pairing(scan: Fingerprint, others: Sequence[Fingerprint], channels: Sequence[str]) -> list[str]:
    """Whether the contrasts are swapped or out of register, by how they relate in `others`."""
    quantiles, known = np.array(scan["quantiles"]), np.array([fingerprint["quantiles"] for fingerprint in others])
    orders = permutations(range(len(channels))) if len(channels) <= 4 else [tuple(range(len(channels)))]
    distances = {order: np.abs(quantiles[list(order)] - known).mean(axis=(1, 2)).min() for order in orders}
    best = min(distances, key=distances.__getitem__)
    if distances[best] < 0.5 * distances[tuple(range(len(channels)))] - 0.02:
        return [f"{' and '.join(name for index, name in enumerate(channels) if best[index] != index)} look swapped"]
    least = np.min([fingerprint["shared_edges"] for fingerprint in others], axis=0)
    return [
        f"{name} is not aligned with {channels[0]}: their edges correlate at {found:.2f}, in training at {usual:.2f}"
        for name, found, usual in zip(channels[1:], scan["shared_edges"], least, strict=True)
        if usual > 0.15 and found < 0.5 * usual
    ]


def check_volumes(volumes_mm3: Mapping[str, float], training: Sequence[Fingerprint]) -> QCResult:
    if not any(volumes_mm3.values()):
        return QCResult(errors=["the network found nothing to label"])
    result = QCResult()
    for name, volume in volumes_mm3.items():
        known = [fingerprint["class_mm3"][name] for fingerprint in training if name in fingerprint["class_mm3"]]
        if known and not 0.5 * min(known) <= volume <= 1.5 * max(known):
            result.warnings.append(
                f"{name} is {volume:,.0f} mm³; in training it was {min(known):,.0f} to {max(known):,.0f}"
            )
    return result


def _check_size(scan: Fingerprint, known: Mapping[str, np.ndarray], result: QCResult) -> None:
    spacing, spacings = np.array(scan["spacing_mm"]), known["spacing_mm"]
    coarser, finer = (spacing / spacings.max(axis=0)).max(), (spacings.min(axis=0) / spacing).max()
    if coarser > 1.9 or finer > 8:
        usual = format_numbers(np.median(spacings, axis=0))
        message = f"its voxels are {format_numbers(spacing)} mm; in training they were about {usual} mm"
        (result.errors if max(coarser, finer) > 12 else result.warnings).append(message)
    size, least, most = scan["brain_mm3"], known["brain_mm3"].min(), known["brain_mm3"].max()
    extent, extents = np.array(scan["extent_mm"]), known["extent_mm"]
    sizes = f"it fills {size / 1000:,.4g} ml; the training scans filled {least / 1000:,.4g} to {most / 1000:,.4g} ml"
    if size > 1.4 * most:
        advice = "if it is a whole head, give a brain mask"
        (result.errors if size > 1.8 * most else result.warnings).append(f"{sizes}; {advice}")
    elif size < 0.65 * least:
        (result.errors if size < 0.25 * least else result.warnings).append(sizes)
    elif (extent < 0.72 * extents.min(axis=0)).any() or (extent > 1.3 * extents.max(axis=0)).any():
        usual = format_numbers(np.median(extents, axis=0).round())
        result.warnings.append(f"it spans {format_numbers(extent.round())} mm; in training about {usual}")
    if scan["tilt_degrees"] > known["tilt_degrees"].max() + 20:
        result.warnings.append(f"it is tilted by {scan['tilt_degrees']:.0f}°, far more than any training scan")


def _check_contrast(
    scan: Fingerprint, known: Mapping[str, np.ndarray], channels: Sequence[str], result: QCResult
) -> None:
    for index, name in enumerate(channels):
        roughness, usual = scan["roughness"][index], known["roughness"][:, index]
        histogram = np.abs(np.array(scan["quantiles"][index]) - known["quantiles"][:, index]).mean(axis=1).min()
        signal, signals = -scan["background"][index], -known["background"][:, index]
        if roughness > max(0.9, 1.3 * usual.max()):
            result.errors.append(f"its {name} is noise: neighbouring voxels are unrelated")
        elif roughness > 2.5 * usual.max() or roughness < 0.25 * usual.min():
            result.warnings.append(
                f"its {name} is far {'noisier' if roughness > usual.max() else 'smoother'} than in training"
            )
        elif histogram > 0.25 or not signals.min() - 0.5 * abs(signals.min()) <= signal <= 2 * abs(signals.max()) + 1:
            result.warnings.append(f"the intensities of its {name} are unlike those of any training scan")
