"""From whatever the user named (a scan, a folder, a case list) to cases."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .bids import anatomy_folders, bids_cases
from .case import Case
from .case_list import CASE_LIST_ENDINGS, listed_cases
from .errors import Refusal
from .files import read_json
from .folders import case_from, entry_for, numbered_channels, pair, volumes_among, volumes_below
from .names import (
    CONTRASTS,
    ITK_ENDINGS,
    NIBABEL_ENDINGS,
    UNNAMED,
    contrast_name,
    ending_of,
    is_dicom,
    natural_order,
    stem_of,
)

log = logging.getLogger(__name__)

MAX_ID_BYTES = 200


def find_cases(source: Path, channels: Sequence[str] = ()) -> list[Case]:
    """The cases at `source`, in natural order. `channels` adds to the contrasts that names may end in."""
    if not source.exists():
        raise Refusal(f"{source}: no such file or folder")
    if source.is_dir():
        cases = bids_cases(source, channels) if anatomy_folders(source) else _folder_cases(source, channels)
    elif source.suffix.lower() in CASE_LIST_ENDINGS:
        cases = listed_cases(source, channels)
    else:
        cases = [case_around(source, channels)]
    if not any(case.images for case in cases):
        endings = " ".join(NIBABEL_ENDINGS + ITK_ENDINGS)
        raise Refusal(f"{source}: holds no scans; looked for DICOM series and files that end in {endings}")
    _check_ids(cases)
    return sorted(cases, key=lambda case: natural_order(case.id))


def labelled(cases: Sequence[Case], source: Path) -> list[Case]:
    """The cases that have labels. Data sets such as iSeg ship unlabelled scans beside them."""
    if not any(case.labels for case in cases):
        raise Refusal(f"{source}: holds no labels; looked for names that end in label, Seg, L or R, and in labels/")
    if others := [case.id for case in cases if case.images and not case.labels]:
        shown = ", ".join(others[:20]) + (", ..." if len(others) > 20 else "")
        log.warning("%d cases have no label file and are left out: %s", len(others), shown)
    return [case for case in cases if case.labels]


def case_around(path: Path, channels: Sequence[str]) -> Case:
    """The case of one scan, with its other contrasts and its mask from beside it or from a folder such as `t2/`."""
    if is_dicom(path):
        path = path.parent
    elif path.is_file() and not ending_of(path):
        raise Refusal(f"{path}: is not a scan or a case list; scans end in {' '.join(NIBABEL_ENDINGS + ITK_ENDINGS)}")
    root = path.parent.parent if path.parent.name.lower() in ("images", *CONTRASTS) else path.parent
    given = entry_for(path, root, channels)
    if not given.is_image:  # scan_mask.nii named by the user is still the scan to segment
        given = replace(given, id=stem_of(path), role=UNNAMED)
    beside = [root, path.parent, *(sub for sub in root.iterdir() if sub.name.lower() in ("masks", *CONTRASTS))]
    files = {file for folder in beside if folder.is_dir() for file in volumes_among(folder.iterdir())}
    entries = [entry_for(file, root, channels) for file in sorted(files)]
    wanted = {"mask", *(channels or CONTRASTS.values())} - {given.role, UNNAMED}
    if given.role == UNNAMED:
        wanted -= set(channels[:1])
    return case_from(given.id, [given, *(entry for entry in entries if entry.id == given.id and entry.role in wanted)])


def as_case(item: Mapping[str, Any], channels: Sequence[str]) -> Case:
    """The case of a data set item. MONAI Label passes only the paths `image` and, in training, `label`."""
    if "case" in item:
        case: Case = item["case"]
        return case
    label = item.get("label")
    case = case_around(Path(item["image"]), channels)
    return replace(case, labels={"label": Path(label)}) if label and Path(label).is_file() else case


def as_items(cases: Sequence[Case]) -> list[dict[str, Any]]:
    return [{"case": case, "image": str(case.path)} for case in cases]


def _folder_cases(root: Path, channels: Sequence[str]) -> list[Case]:
    contrasts, class_names = _dataset_json(root / "dataset.json")
    entries = [entry_for(path, root, channels) for path in volumes_below(root)]
    cases = pair(numbered_channels(entries, contrasts))
    if len(contrasts) == 1 and contrasts[0] not in CONTRASTS.values():  # such as Decathlon's "MRI"
        cases = [replace(case, images={UNNAMED: case.path}) if len(case.images) == 1 else case for case in cases]
        contrasts = ()
    return [replace(case, stacked=contrasts, class_names=class_names) for case in cases]


def _dataset_json(path: Path) -> tuple[tuple[str, ...], dict[int, str]]:
    """The contrasts and class names of a Decathlon or nnU-Net data set."""
    if not path.is_file():
        return (), {}
    content = read_json(path)
    try:
        contrasts = content.get("channel_names") or content.get("modality") or {}
        names: dict[int, str] = {}
        for key, value in content.get("labels", {}).items():
            if key.isdigit() or not isinstance(value, list):  # nnU-Net's regions are lists, and name no one value
                names |= {int(key): str(value)} if key.isdigit() else {int(value): key}
        return tuple(contrast_name(contrasts[key]) for key in sorted(contrasts, key=int)), names
    except (AttributeError, TypeError, ValueError) as error:
        raise Refusal(f"{path}: is not a Decathlon or nnU-Net description: {error}") from error


def _check_ids(cases: Sequence[Case]) -> None:
    seen: dict[str, Case] = {}
    for case in cases:
        too_long = len(case.id.encode(errors="replace")) > MAX_ID_BYTES
        if too_long or case.id.startswith(".") or any(mark in case.id for mark in "/\\\0\n"):
            raise Refusal(f"{case.path}: its case id {case.id!r} cannot be the start of a file name")
        # Ids that differ only in letter case would share one output file on macOS and Windows.
        if (twin := seen.setdefault(case.id.casefold(), case)) is not case:
            raise Refusal(f"{twin.path} and {case.path} are both case {case.id}; each case needs its own id")
