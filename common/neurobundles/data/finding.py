"""From whatever the user named (a scan, a folder, a case list) to cases."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .bids import bids_case_of, bids_cases, is_bids
from .case import Case
from .case_ids import with_usable_ids
from .case_list import CASE_LIST_SUFFIXES, listed_cases
from .errors import Refusal
from .folders import case_of_named_scan, folder_cases
from .names import ITK_SUFFIXES, NIBABEL_SUFFIXES, is_dicom_file, natural_order, printable, suffix_of
from .search import Search, Skipped

log = logging.getLogger(__name__)

SUFFIXES = " ".join(NIBABEL_SUFFIXES + ITK_SUFFIXES)
MAX_LISTED = 12


def find_cases(
    source: Path,
    channels: Sequence[str] = (),
    *,
    with_labels: bool = True,
    derived_masks: bool = True,
    series: Sequence[str] | None = None,
    skipped: list[Skipped] | None = None,
) -> list[Case]:
    """The cases at `source`, in natural order, with the contrasts in `channels` or else with all.

    `series` picks DICOM series by number or description. What belongs to no case is appended to `skipped`, or logged
    without that. A case that cannot be used has an `error`, and still an id of its own.
    """
    if not source.exists():
        raise Refusal(f"{source}: no such file or folder")
    search = Search(tuple(channels), with_labels, derived_masks, tuple(map(str, series or ())))
    if source.is_dir():
        cases = bids_cases(source, search) if is_bids(source, channels) else folder_cases(source, search)
    elif source.suffix.lower() in CASE_LIST_SUFFIXES:
        cases = listed_cases(source, search)
    else:
        cases = [_named_case(source, search)]
    used = {path for case in cases for path in case.files}
    passed_over = [item for item in dict.fromkeys(search.skipped) if item.path not in used]
    passed_over.sort(key=lambda item: natural_order(str(item.path)))
    if skipped is not None:
        skipped += passed_over
    if not any(case.images for case in cases):
        raise Refusal(_why_no_cases(source, passed_over))
    for item in passed_over if skipped is None else ():
        log.warning("%s: is left out (%s): %s", printable(str(item.path)), item.what, item.reason)
    return sorted(with_usable_ids(cases), key=lambda case: natural_order(case.id))


def labelled(cases: Sequence[Case], source: Path) -> list[Case]:
    """The cases that have labels. Data sets such as iSeg ship unlabelled scans beside them."""
    if not any(case.labels for case in cases):
        raise Refusal(f"{source}: holds no labels; looked for names that end in label, Seg, L or R, and in labels/")
    if others := [case.id for case in cases if case.images and not case.labels]:
        shown = ", ".join(others[:20]) + (", ..." if len(others) > 20 else "")
        log.warning("%d cases have no label file and are left out: %s", len(others), shown)
    return [case for case in cases if case.labels]


def case_around(path: Path, channels: Sequence[str], *, derived_masks: bool = True) -> Case:
    """The case of one scan, with its other contrasts and its mask. It reads that scan, or has an error."""
    search = Search(tuple(channels), with_labels=False, derived_masks=derived_masks)
    return with_usable_ids([_named_case(path, search)])[0]


def _named_case(path: Path, search: Search) -> Case:
    if path.is_file() and not suffix_of(path) and not is_dicom_file(path):
        raise Refusal(f"{path}: is not a scan or a case list; scans end in {SUFFIXES}")
    search = replace(search, skipped=[])  # the user did not ask about the neighbours
    return bids_case_of(path, search) or case_of_named_scan(path, search)


def _why_no_cases(source: Path, skipped: Sequence[Skipped]) -> str:
    if not skipped:
        return f"{source}: holds no scans; looked for DICOM series and files that end in {SUFFIXES}"
    lines = [f"{source}: holds no scans that can be used; skipped:"]
    lines += [f"  {printable(item.path.name)} ({item.what}): {item.reason}" for item in skipped[:MAX_LISTED]]
    if len(skipped) > MAX_LISTED:
        lines.append(f"  and {len(skipped) - MAX_LISTED} more")
    return "\n".join(lines)
