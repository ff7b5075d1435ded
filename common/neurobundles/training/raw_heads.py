"""Learning from a few training cases how a model's heads are to be stripped, and doing that to a scan."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor

from ..data.case import Case
from ..data.errors import Refusal
from ..data.labels import LabelScheme, count_values, read_label
from ..data.scan import Scan, read_scan
from ..extraction.all_contrasts import AlignAllContrastsd
from ..extraction.finding import FoundBrain
from ..extraction.stripping import StripHeadd, Stripping, brain_mm3, filled_voxels, masked
from ..extraction.transform import ExtractBraind, may_hold_a_brain
from ..transforms.grids import spacing_of
from ..transforms.loading import LoadScand
from .data_check import total

log = logging.getLogger(__name__)

SURVEYED = 5
FILLS = (0.8, 1.7)  # beyond these, a mask is of something else than the brain
MOST_LABELS_LOST = 0.1  # of any class


def survey(
    cases: Sequence[Case], channels: Sequence[str], scheme: LabelScheme | None, strip: bool, device: str
) -> Stripping | None:
    """As those cases are stripped that are, or else loosely. None if scans are to be left as they are."""
    by_id = sorted(cases, key=lambda case: case.id)  # so that all folds see the same
    chosen = [by_id[index] for index in np.unique(np.linspace(0, len(cases) - 1, SURVEYED).round().astype(int))]
    extractor, styles, heads, others = ExtractBraind(device), [], [], 0
    for case in chosen:
        with suppress(Refusal):  # the data check lists it
            scan = read_scan(case, channels)
            image = _loaded(case, scan, channels)["image"]
            image = image if scan.mask is None else masked(image, torch.from_numpy(scan.mask.copy()))
            found = extractor.find(image) if may_hold_a_brain(image) else None
            if not (found and found.is_plausible):
                others += 1
            elif found.has_head_around and scan.mask is None:
                heads.append((case, scan, image, found))
            else:
                styles.append(_style_of(image, found))
        if others > len(chosen) / 2:
            return None
    if (heads and not strip) or not (heads or styles):
        return None
    stripping = _usual(styles) if styles else Stripping()
    if stripping is None:
        return None
    for case, scan, image, found in heads:
        with suppress(Refusal):
            if _loses_labels(case, scan, stripping.mask_of(found, image, extractor)[0].numpy(), scheme):
                log.info("Labels reach beyond the brain, so the heads are not stripped.")
                return None
    return stripping


def _loaded(case: Case, scan: Scan, channels: Sequence[str]) -> dict[str, Any]:
    return LoadScand(channels, any_grids=True)({"case": case, "scans": [scan]})


def _style_of(image: MetaTensor, found: FoundBrain) -> tuple[float, bool]:
    """Of a stripped scan."""
    mask_mm3 = np.count_nonzero(filled_voxels(image)) * spacing_of(image).prod()
    return mask_mm3 / brain_mm3(found, found.has_hindbrain), found.has_hindbrain


def _usual(styles: Sequence[tuple[float, bool]]) -> Stripping | None:
    fill, keeps_hindbrain = np.median(styles, axis=0).tolist()
    return Stripping(round(fill, 3), keeps_hindbrain >= 0.5) if FILLS[0] < fill < FILLS[1] else None


def _loses_labels(case: Case, scan: Scan, mask: np.ndarray, scheme: LabelScheme | None) -> bool:
    label = read_label(case, scan.reference, scheme.mask_values if scheme else None)
    counts = {value: count for value, count in count_values(label).items() if value != case.ignore_value}
    kept = count_values(label * mask)
    classes = scheme.values.values() if scheme else [[value] for value in counts]
    return any(total(kept, values) < (1 - MOST_LABELS_LOST) * total(counts, values) for values in classes)


class PrepareScan:
    """Strips and aligns a scan for the data check, as preprocessing will."""

    def __init__(self, stripping: Stripping | None, channels: Sequence[str], device: str, force: bool) -> None:
        self.channels = channels
        self.steps = [
            *([StripHeadd(stripping, device)] if stripping else []),
            AlignAllContrastsd(channels, device, force),
        ]

    def __call__(self, case: Case, scan: Scan) -> Scan:
        data = loaded = _loaded(case, scan, self.channels)
        for step in self.steps:
            data = step(data)
        if data["image"] is not loaded["image"]:
            scan = replace(scan, channels=list(data["image"].as_tensor().numpy()), partners=())
        mask = data["mask"].as_tensor()[0].numpy() if "mask" in data else None
        return replace(scan, mask=mask, warnings=tuple(data["warnings"]), notes=tuple(data["notes"]))
