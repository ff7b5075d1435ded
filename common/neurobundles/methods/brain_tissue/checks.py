"""Quality control: of the scans before the network runs, and of what it made of them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from monai.data import MetaTensor
from monai.transforms import MapTransform

from ...data.geometry import format_numbers
from ...extraction.finding import FoundBrain
from ...qc.checks import QCResult
from ...qc.head import with_head_measures
from ...qc.transforms import CurrentMetadata
from ...transforms.grids import spacing_of
from ...transforms.preprocessing import source_of
from .inputs import CONTRASTS
from .structures import BRAIN_STEM, CEREBELLUM, CLASSES, CORTEX, CSF, DEEP_GREY, VENTRICLES, WHITE_MATTER
from .weighting import by_intensities, by_vote, is_uniform

COARSEST_MM = 2.05
LEAST_QUALITY = 0.8
LEAST_COVERED = 0.98
LARGEST_UNMYELINATED_MM3, SMALLEST_MYELINATED_MM3 = 9.5e5, 5.5e5
MYELINATED = 1.15  # white matter over cortex in T1, from about a year on
# Of the brain without its fluid, from a preterm infant's to an old adult's.
SHARES = {CORTEX: (0.25, 0.66), WHITE_MATTER: (0.2, 0.6), DEEP_GREY: (0.025, 0.11)}
HINDBRAIN_SHARES = {CEREBELLUM: (0.025, 0.17), BRAIN_STEM: (0.005, 0.035)}


class CheckScansd(MapTransform):
    """Refuse scans that show no brain, or not the contrast of their name. With `force`, they are flagged instead."""

    def __init__(self, metadata: CurrentMetadata, force: bool = False) -> None:
        super().__init__("image")
        self.metadata, self.force = metadata, force

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        if self.metadata().phantom_size:
            return dict(data)
        result = check_scans(data["image"], dict(zip(data["contrasts"], data["brains"], strict=True)))
        return {**data, "warnings": result.enforce(source_of(data), self.force, data["warnings"])}


def check_scans(image: MetaTensor, brains: Mapping[str, FoundBrain]) -> QCResult:
    """`brains` are those of its channels, by name."""
    first, spacing_mm = next(iter(brains.values())), spacing_of(image)
    if not first.is_plausible:
        return QCResult(errors=["no brain was found; is it a T1 or T2 scan of a head, with the right voxel size?"])
    result = QCResult()
    for channel, (name, brain) in enumerate(brains.items()):
        other = CONTRASTS[name == CONTRASTS[0]]
        if is_uniform(brain):
            result.errors.append(f"its {name} shows next to no contrast within the brain; is it a CT, or noise?")
        elif by_intensities(image, channel, first) == other:
            fluid = "bright" if other == "T2" else "dark"
            doubt = f"its {name} looks like a {other}, as fluid is {fluid}, and may be misnamed or swapped"
            (result.warnings if by_vote(brain) == name else result.errors).append(doubt)
    if spacing_mm.max() > COARSEST_MM:
        result.warnings.append(f"its voxels are {format_numbers(spacing_mm)} mm; the model is for 2 mm or finer")
    return result


class CheckTissued(MapTransform):
    """Add `measures` and `warnings` from the probabilities in `pred`, on the model's grid.

    Anatomy is checked only for the seven classes. Without `needs_hindbrain`, a scan may be cut as iSeg's are.
    """

    def __init__(self, metadata: CurrentMetadata, needs_hindbrain: bool = True) -> None:
        super().__init__("pred")
        self.metadata, self.needs_hindbrain = metadata, needs_hindbrain

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        metadata, half = self.metadata(), (slice(None), *[slice(None, None, 2)] * 3)
        image = data["image"].as_tensor()[half].numpy()
        highest, classes = (part.cpu().numpy() for part in data["pred"].as_tensor()[half].max(0))
        mask = image.any(0)
        if not np.isfinite(highest).all() or not classes[mask].any():
            return dict(data)  # later steps refuse these
        quality = float(highest[mask & (classes > 0)].mean())
        case = _with_phantom_measures(data) if metadata.phantom_size else with_head_measures(data, data["brains"][0])
        notes, warnings, measures = case["notes"], case["warnings"], case["measures"]
        for name, covered in zip(CONTRASTS, (image > 0)[:, mask].mean(1), strict=True):
            if 0 < covered < LEAST_COVERED:
                notes.append(f"its {name} covers {covered:.0%} of the brain, and the rest is from one contrast")
        if list(metadata.classes) == list(CLASSES) and not metadata.phantom_size:
            if quality < LEAST_QUALITY:
                warnings.append(f"its quality is {quality:.2f}: the network is unsure of much of it")
            voxel_mm3 = 8 * float(spacing_of(data["image"]).prod())
            is_cerebrum = not (self.needs_hindbrain or data["brains"][0].has_hindbrain)
            notes += ["it has no cerebellum or brain stem, which brain_mm3 then lacks"] if is_cerebrum else []
            warnings += check_anatomy(classes * mask, image, voxel_mm3, needs_hindbrain=not is_cerebrum)
        measures |= {"quality": round(quality, 3), "contrasts": "+".join(data["contrasts"])}
        return case


def _with_phantom_measures(data: Mapping[str, Any]) -> dict[str, Any]:
    brain_mm3 = round(float(data["native_mask"].count_nonzero()) * data["grid"].spacing_mm.prod())
    return {**data, "measures": {"brain_mm3": brain_mm3}, "notes": [*data["notes"]], "warnings": [*data["warnings"]]}


def check_anatomy(classes: np.ndarray, image: np.ndarray, voxel_mm3: float, needs_hindbrain: bool) -> list[str]:
    counts = np.bincount(classes.ravel(), minlength=len(CLASSES) + 1)
    tissue = int(counts.sum() - counts[[0, CSF, VENTRICLES]].sum())
    warnings = []
    for number, (least, most) in (SHARES | HINDBRAIN_SHARES if needs_hindbrain else SHARES).items():
        if not least < (share := counts[number] / max(tissue, 1)) < most:
            name = list(CLASSES)[number - 1]
            warnings.append(f"{name} is {share:.2%} of its brain, and not the usual {least:.1%} to {most:.1%}")
    white, cortex = (image[0][classes == number] for number in (WHITE_MATTER, CORTEX))
    if tissue * voxel_mm3 > LARGEST_UNMYELINATED_MM3 and white.size and white.mean() < cortex.mean():
        warnings.append("white matter is darker than cortex in its T1, though the brain is no infant's; is it a FLAIR?")
    if tissue * voxel_mm3 < SMALLEST_MYELINATED_MM3 and white.size and white.mean() > MYELINATED * cortex.mean():
        warnings.append("its brain has a newborn's size, but mature white matter; is its voxel size right?")
    return warnings
