"""The check before training: read every case, list all errors at once, and learn what the data set is like."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from ..data.case import Case
from ..data.errors import Refusal
from ..data.geometry import format_numbers
from ..data.items import training_checksum, training_files
from ..data.labels import (
    ISEG_CLASSES,
    MAX_CLASSES,
    SIDE_CLASSES,
    LabelScheme,
    count_values,
    first_few,
    read_label,
    to_classes,
    unexpected_values,
)
from ..data.names import UNNAMED
from ..data.reading import read_volume
from ..data.scan import Scan, read_scan
from ..qc.checks import check_pairing
from ..qc.fingerprint import fingerprint_of, scan_digest
from ..transforms.brain import whole_digest
from ..transforms.grids import box_within
from ..transforms.preprocessing import z_scored_brain

log = logging.getLogger(__name__)

READERS = min(8, torch.get_num_threads())
MAX_KEPT_BYTES = 1 << 30  # of scans that wait for preprocessing; any beyond are read again
Prepare = Callable[[Case, Scan], Scan]


@dataclass(frozen=True)
class CaseStatistics:
    """What the check saw in one valid case. The counts are of voxels, by label value."""

    case: Case
    fingerprint: dict[str, Any]
    digests: list[str]  # by contrast, as a case may come back with any one of them first
    checksum: str
    counts: dict[int, int]
    counts_in_brain: dict[int, int]
    counts_on_left: dict[int, int]

    @property
    def voxel_mm3(self) -> float:
        return float(np.prod(self.fingerprint["spacing_mm"]))

    def class_mm3(self, scheme: LabelScheme) -> dict[str, float]:
        return {name: round(total(self.counts, values) * self.voxel_mm3, 1) for name, values in scheme.values.items()}

    def unlabelled_share(self, scheme: LabelScheme) -> float:
        labelled = total(self.counts_in_brain, [*scheme.all_values, self.case.ignore_value])
        return float(1 - labelled * self.voxel_mm3 / self.fingerprint["brain_mm3"])


@dataclass(frozen=True)
class CheckedData:
    statistics: list[CaseStatistics]  # in the order of the cases
    scheme: LabelScheme
    scans: dict[int, Scan]  # those still in memory, by their case's position


def total(counts: Mapping[int, int], values: Sequence[Any]) -> int:
    return sum(counts.get(value, 0) for value in values)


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
        return [UNNAMED]  # the check itself reports it, with the other errors


def check_data(
    cases: Sequence[Case],
    channels: Sequence[str],
    scheme: LabelScheme | None = None,
    force: bool = False,
    clip_outliers: bool = True,
    prepare: Prepare | None = None,
) -> CheckedData:
    """Without a `scheme`, the classes come from the data. `prepare` strips and aligns a scan as preprocessing will."""
    scans: dict[int, Scan] = {}

    def examine(position: int) -> CaseStatistics | str:
        try:
            scan, digests = _read(cases[position], channels, scheme, prepare)
            statistics = _examine(cases[position], scan, channels, scheme, clip_outliers)
        except Refusal as error:
            return str(error)
        if sum(map(_bytes_of, [scan, *scans.copy().values()])) < MAX_KEPT_BYTES:
            scans[position] = scan
        return replace(statistics, digests=[*statistics.digests, *digests])

    with ThreadPoolExecutor(READERS) as pool:
        results = list(pool.map(examine, range(len(cases))))
    valid = [result for result in results if isinstance(result, CaseStatistics)]
    errors = [result for result in results if isinstance(result, str)]
    scheme = scheme or _common_classes(valid)
    errors += _label_errors(valid, scheme)
    errors += [] if force else _content_errors(valid, channels[:1] if cases[0].any_contrasts else channels)
    if errors:
        raise Refusal(errors[0] if len(errors) == 1 else "\n  ".join([f"The data has {len(errors)} errors:", *errors]))
    _summarise(valid, channels, scheme)
    return CheckedData(valid, scheme, scans)


def named_classes(cases: Sequence[Case]) -> LabelScheme | None:
    if named := {name: value for value, name in cases[0].class_names.items() if value}:
        return LabelScheme.of(named)
    return LabelScheme.of(SIDE_CLASSES) if all("label" not in case.labels for case in cases) else None


def _read(
    case: Case, channels: Sequence[str], scheme: LabelScheme | None, prepare: Prepare | None
) -> tuple[Scan, list[str]]:
    """Also the digests of a scan whose brain we find, as that may differ by a voxel on another machine."""
    raw = read_scan(case, channels)
    scan = prepare(case, raw) if prepare else raw
    is_extracted = case.any_contrasts or (raw.mask is None and scan.mask is not None)
    whole = [*raw.channels, *(partner.single() for partner in raw.partners)] if is_extracted else []
    for remark in (*scan.warnings, *scan.notes):
        log.warning("%s: %s", scan.reference.path, remark)
    label = read_label(case, scan.reference, scheme.mask_values if scheme else None)
    return replace(scan, label=label), list(map(whole_digest, whole))


def _bytes_of(scan: Scan) -> int:
    arrays = *scan.channels, *(partner.voxels for partner in scan.partners), scan.mask, scan.label
    return sum(array.nbytes for array in arrays if array is not None)


def _examine(
    case: Case, scan: Scan, channels: Sequence[str], scheme: LabelScheme | None, clip_outliers: bool
) -> CaseStatistics:
    assert scan.label is not None
    label_file = next(iter(case.labels.values()))
    brain = z_scored_brain(case, scan, clip_outliers)
    counts = {value: count for value, count in count_values(scan.label).items() if value != case.ignore_value}
    if not counts:
        raise Refusal(f"{label_file}: the label map is empty")
    if scheme:
        to_classes(case, scan.label, scheme)
    elif len(counts) > MAX_CLASSES:
        raise Refusal(
            f"{label_file}: the label map has {len(counts)} values, beyond the limit of {MAX_CLASSES} classes"
        )
    cropped = scan.label[box_within(brain["mask"], scan.reference.grid.ras_affine)]
    in_brain = cropped * brain["mask"].as_tensor()[0].numpy()
    counts_in_brain, counts_on_left = count_values(in_brain), count_values(in_brain[: len(in_brain) // 2])
    values = scheme.all_values if scheme else list(counts)
    if total(counts_in_brain, values) < 0.5 * total(counts, values):
        raise Refusal(f"{label_file}: most of its labels lie outside the brain of {scan.reference.path}")
    log.info("%s: %s", case.id, ", ".join(path.name for path in training_files(case, channels)))
    alone = (z_scored_brain(case, replace(scan, channels=[other]), clip_outliers) for other in scan.channels[1:])
    digests = [scan_digest(contrast["image"]) for contrast in (brain, *alone)]
    checksum = training_checksum(case, channels)
    return CaseStatistics(case, fingerprint_of(brain), digests, checksum, counts, counts_in_brain, counts_on_left)


def _common_classes(valid: Sequence[CaseStatistics]) -> LabelScheme:
    """The values that most cases have. One that few have is more likely a slip than a class."""
    cases_with = Counter(value for statistics in valid for value in statistics.counts)
    values = sorted(value for value, count in cases_with.items() if count > len(valid) / 2)
    is_iseg = values == list(ISEG_CLASSES.values())
    return LabelScheme.of(ISEG_CLASSES if is_iseg else {f"class_{value}": value for value in values})


def _label_errors(valid: Sequence[CaseStatistics], scheme: LabelScheme) -> list[str]:
    errors = [
        unexpected_values(statistics.case, list(statistics.counts), scheme.all_values)
        for statistics in valid
        if not scheme.others_are_background and statistics.counts.keys() - scheme.all_values
    ]
    found = {value for statistics in valid for value in statistics.counts}
    absent = [f"{values[0]} ({name})" for name, values in scheme.values.items() if found.isdisjoint(values)]
    if valid and absent:
        errors.append(f"No label file holds the value {' or '.join(absent)}; --labels sets the classes")
    return errors


def _content_errors(valid: Sequence[CaseStatistics], channels: Sequence[str]) -> list[str]:
    errors = []
    first_with: dict[str, CaseStatistics] = {}
    for statistics in valid:
        if (twin := first_with.setdefault(statistics.digests[0], statistics)) is not statistics:
            errors.append(f"{twin.case.path} and {statistics.case.path} are the same scan")
        others = [other.fingerprint for other in valid[:50] if other is not statistics] if len(channels) > 1 else []
        objections = [check_pairing(statistics.fingerprint, [other], channels) for other in others]
        if len(others) >= 2 and sum(map(bool, objections)) > 0.75 * len(others):
            errors.append(f"{statistics.case.path}: {next(filter(None, objections))[0]}")
    return [f"{error} (--force true accepts it)" for error in errors]


def _summarise(valid: Sequence[CaseStatistics], channels: Sequence[str], scheme: LabelScheme) -> None:
    spacings = np.array([statistics.fingerprint["spacing_mm"] for statistics in valid])
    sizes = dict.fromkeys([format_numbers(spacings.min(axis=0)), format_numbers(spacings.max(axis=0))])
    log.info("%d valid cases with %s; voxels of %s mm", len(valid), ", ".join(channels), " to ".join(sizes))
    volumes = [statistics.class_mm3(scheme) for statistics in valid]
    for name, values in scheme.values.items():
        low, middle, high = np.quantile([case[name] for case in volumes], (0, 0.5, 1))
        merged = f" in masks, merged from {len(values)} values" if len(values) > 1 else ""
        absent = [value for value in values if not any(value in statistics.counts for statistics in valid)]
        if absent:
            log.warning("  No label file holds %s, of the values of %s", first_few(absent), name)
        log.info("  %s (value %d%s): median %.0f mm³, from %.0f to %.0f", name, values[0], merged, middle, low, high)
