"""The check before training: read every case, list all faults at once, and learn what the data set is like."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..data.case import Case, read_scan
from ..data.errors import Refusal
from ..data.files import checksum
from ..data.geometry import by
from ..data.labels import (
    ISEG_CLASSES,
    MAX_CLASSES,
    SIDE_CLASSES,
    count_values,
    read_label,
    to_classes,
    unexpected_values,
)
from ..data.names import UNNAMED, files_behind
from ..data.reading import read_volume
from ..transforms.brain import extract_brain
from ..transforms.likeness import judge_pairing, profile_of

log = logging.getLogger(__name__)

READERS = min(8, torch.get_num_threads())


@dataclass(frozen=True)
class Finding:
    """What the check saw in one sound case."""

    case: Case
    profile: dict[str, Any]
    digests: list[str]  # by contrast, as a case may come back with any one of them first
    checksum: str
    voxels_by_value: dict[int, int]
    brain_voxels_by_value: dict[int, int]

    def class_mm3(self, classes: Mapping[str, int]) -> dict[str, float]:
        voxel_mm3 = float(np.prod(self.profile["spacing_mm"]))
        return {name: round(self.voxels_by_value.get(value, 0) * voxel_mm3, 1) for name, value in classes.items()}

    def unlabelled_share(self, classes: Mapping[str, int]) -> float:
        labelled = sum(self.brain_voxels_by_value.get(value, 0) for value in classes.values())
        return float(1 - labelled * np.prod(self.profile["spacing_mm"]) / self.profile["brain_mm3"])


def channels_in(cases: Sequence[Case]) -> list[str]:
    """Every contrast that any case has. An unnamed file with two volumes is T1 and T2."""
    if named := sorted({name for case in cases for name in case.images} - {UNNAMED}):
        has_unnamed_partner = any(UNNAMED in case.images and len(case.images) > 1 for case in cases)
        return ["T1", *named] if has_unnamed_partner and "T1" not in named else named
    if cases[0].stacked:
        return list(cases[0].stacked)
    try:
        return ["T1", "T2"] if read_volume(cases[0].path).voxels.shape[3] == 2 else [UNNAMED]
    except Refusal:
        return [UNNAMED]  # the check itself reports it, with the other faults


def check_data(
    cases: Sequence[Case],
    channels: Sequence[str],
    classes: Mapping[str, int] | None,
    others_are_background: bool,
    force: bool,
) -> tuple[list[Finding], dict[str, int]]:
    """Findings in the order of `cases`, and the classes, which come from the data if none are given."""
    named = {name: value for value, name in cases[0].class_names.items() if value}
    classes = classes or named or (SIDE_CLASSES if all("label" not in case.labels for case in cases) else None)

    def examine(case: Case) -> Finding | str:
        try:
            return _examine(case, channels, classes, others_are_background)
        except Refusal as fault:
            return str(fault)

    with ThreadPoolExecutor(READERS) as pool:
        results = list(pool.map(examine, cases))
    findings = [result for result in results if isinstance(result, Finding)]
    faults = [result for result in results if isinstance(result, str)]
    classes = dict(classes or _common_classes(findings))
    faults += _label_faults(findings, classes, others_are_background)
    faults += [] if force else _content_faults(findings, channels)
    if faults:
        raise Refusal(faults[0] if len(faults) == 1 else "\n  ".join([f"The data has {len(faults)} faults:", *faults]))
    _summarise(findings, channels, classes)
    return findings, classes


def _examine(case: Case, channels: Sequence[str], classes: Mapping[str, int] | None, ignore_others: bool) -> Finding:
    scan = read_scan(case, channels)
    brain, label = extract_brain(scan), read_label(case, scan.reference, classes)
    counts = count_values(label)
    if not counts or (not classes and len(counts) > MAX_CLASSES):
        cause = f"has {len(counts)} values, beyond the limit of {MAX_CLASSES} classes" if counts else "is empty"
        raise Refusal(f"{next(iter(case.labels.values()))}: the label map {cause}")
    if classes:
        to_classes(case, label, classes, ignore_others)
    inside = count_values(label[brain.box] * brain.mask)
    values = list(classes.values()) if classes else counts
    if sum(inside.get(value, 0) for value in values) < 0.5 * sum(counts.get(value, 0) for value in values):
        raise Refusal(f"{next(iter(case.labels.values()))}: most of its labels lie outside the brain of {brain.path}")
    files = [*case.files_for(channels), *case.labels.values(), *([case.mask] if case.mask else [])]
    log.info("%s: %s", case.id, ", ".join(path.name for path in files))
    content = checksum(file for path in files for file in files_behind(path))
    digests = [brain.digest, *(extract_brain(replace(scan, channels=[other])).digest for other in scan.channels[1:])]
    return Finding(case, profile_of(brain), digests, content, counts, inside)


def _common_classes(findings: Sequence[Finding]) -> dict[str, int]:
    """The values that most cases have. One that few have is more likely a slip than a class."""
    cases_with = Counter(value for finding in findings for value in finding.voxels_by_value)
    values = sorted(value for value, count in cases_with.items() if count > len(findings) / 2)
    return (
        dict(ISEG_CLASSES) if values == list(ISEG_CLASSES.values()) else {f"class_{value}": value for value in values}
    )


def _label_faults(findings: Sequence[Finding], classes: Mapping[str, int], others_are_background: bool) -> list[str]:
    faults = [
        unexpected_values(finding.case, list(finding.voxels_by_value), list(classes.values()))
        for finding in findings
        if not others_are_background and finding.voxels_by_value.keys() - classes.values()
    ]
    found = {value for finding in findings for value in finding.voxels_by_value}
    absent = [f"{value} ({name})" for name, value in classes.items() if findings and value not in found]
    return faults + (
        [f"No label file holds the value {' or '.join(absent)}; --labels sets the classes"] if absent else []
    )


def _content_faults(findings: Sequence[Finding], channels: Sequence[str]) -> list[str]:
    faults = []
    first_with: dict[str, Finding] = {}
    for finding in findings:
        if (twin := first_with.setdefault(finding.digests[0], finding)) is not finding:
            faults.append(f"{twin.case.path} and {finding.case.path} are the same scan")
        others = [other.profile for other in findings[:50] if other is not finding] if len(channels) > 1 else []
        verdicts = [judge_pairing(finding.profile, [other], channels) for other in others]
        if len(others) >= 2 and sum(map(bool, verdicts)) > 0.75 * len(others):
            faults.append(f"{finding.case.path}: {next(filter(None, verdicts))[0]}")
    return [f"{fault} (--force true accepts it)" for fault in faults]


def _summarise(findings: Sequence[Finding], channels: Sequence[str], classes: Mapping[str, int]) -> None:
    spacings = np.array([finding.profile["spacing_mm"] for finding in findings])
    sizes = dict.fromkeys([by(spacings.min(axis=0)), by(spacings.max(axis=0))])
    log.info("%d sound cases with %s; voxels of %s mm", len(findings), ", ".join(channels), " to ".join(sizes))
    for name, value in classes.items():
        low, middle, high = np.quantile([finding.class_mm3(classes)[name] for finding in findings], (0, 0.5, 1))
        log.info("  %s (value %d): median %.0f mm³, from %.0f to %.0f", name, value, middle, low, high)
