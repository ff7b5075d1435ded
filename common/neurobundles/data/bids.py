"""Cases of a BIDS data set: `sub-*/[ses-*/]anat`, with labels and masks beside the scans or in `derivatives/`."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .case import Case
from .folders import Entry, case_from, volumes_among
from .names import RECORDS_FOLDER, UNNAMED, split_role, stem_of

log = logging.getLogger(__name__)

NOT_PART_OF_THE_ID = ("desc-", "label-", "seg-", "part-")


def anatomy_folders(root: Path) -> list[Path]:
    return sorted(folder for pattern in ("sub-*/anat", "sub-*/ses-*/anat") for folder in root.glob(pattern))


def bids_cases(root: Path, channels: Sequence[str]) -> list[Case]:
    pipelines = [folder for folder in sorted(root.glob("derivatives/*")) if not (folder / RECORDS_FOLDER).exists()]
    cases = []
    for folder in anatomy_folders(root):
        relative = folder.relative_to(root)
        entries = _entries(folder, channels)
        entries += [entry for top in pipelines for entry in _entries(top / relative, channels) if not entry.is_image]
        cases += [replace(case, bids_folder=relative) for case in _session_cases(entries, relative)]
    used = {case.bids_folder for case in cases if case.images}
    sessions = [path for top in sorted(root.glob("sub-*/")) for path in sorted(top.glob("ses-*/")) or [top]]
    for session in sessions:
        if session.is_dir() and session.relative_to(root) / "anat" not in used:
            log.warning(
                "%s: is left out, as it has no file such as anat/%s_T1w.nii.gz",
                session,
                session.relative_to(root).parts[0],
            )
    return cases


def _entries(folder: Path, channels: Sequence[str]) -> list[Entry]:
    entries = []
    for path in volumes_among(folder.glob("*")):
        name, role = split_role(stem_of(path), channels)
        name = name or "_".join(part for part in folder.parts[-3:-1] if part.startswith(("sub-", "ses-")))
        entities = name.split("_")
        is_other_mask = role == "mask" and any(entity.startswith("label-") for entity in entities)
        if role not in (UNNAMED, "probabilities") and "part-phase" not in entities and not is_other_mask:
            entries.append(Entry(path, "_".join(e for e in entities if not e.startswith(NOT_PART_OF_THE_ID)), role))
    return entries


def _session_cases(entries: list[Entry], relative: Path) -> list[Case]:
    """One case if each contrast was scanned once, whatever its `acq-`; otherwise one per run or acquisition."""
    images = [entry for entry in entries if entry.is_image]
    if len({entry.role for entry in images}) == len(images):
        return [case_from("_".join(relative.parts[:-1]), entries)] if images else []
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.id].append(entry)
    return [case_from(case_id, group) for case_id, group in groups.items()]
