"""Cases as the items of a MONAI data set, and the checksum that identifies their content."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .case import Case
from .errors import Refusal
from .files import checksum
from .finding import case_around
from .names import files_behind

Items = Sequence[Mapping[str, Any]]


def as_items(cases: Sequence[Case]) -> list[dict[str, Any]]:
    return [{"case": case, "image": str(case.path)} for case in cases]


def as_case(
    item: Mapping[str, Any], channels: Sequence[str], derived_masks: bool = True, any_contrasts: bool = False
) -> Case:
    """The case of an item. MONAI Label and datalists give only the paths `image` and, in training, `label`."""
    case: Case = item["case"] if "case" in item else _case_of_paths(item, channels, derived_masks)
    return replace(case, any_contrasts=True) if any_contrasts else case


def _case_of_paths(item: Mapping[str, Any], channels: Sequence[str], derived_masks: bool) -> Case:
    image, label = item["image"], item.get("label")
    if not isinstance(image, list | tuple):
        case = case_around(Path(image), channels, derived_masks=derived_masks)
    elif len(image) == len(channels):
        case = Case(case_around(Path(image[0]), channels).id, dict(zip(channels, map(Path, image), strict=True)))
    else:
        raise Refusal(f"{image[0]}: its item lists {len(image)} images; --channels must name as many contrasts")
    return replace(case, labels={"label": Path(label)}) if label and Path(label).is_file() else case


def scan_files(case: Case, channels: Sequence[str]) -> list[Path]:
    """What is read to segment `case`."""
    return [*case.files_for(channels), *([case.mask] if case.mask else [])]


def content_checksum(paths: Iterable[Path]) -> str:
    """Identifies scans wherever they lie and whatever they are called."""
    return checksum(file for path in paths if path.exists() for file in files_behind(path))


def training_files(case: Case, channels: Sequence[str]) -> list[Path]:
    return [*case.files_for(channels), *case.labels.values(), *([case.mask] if case.mask else [])]


def training_checksum(case: Case, channels: Sequence[str]) -> str:
    return content_checksum(training_files(case, channels))
