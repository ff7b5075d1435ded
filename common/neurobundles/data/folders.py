"""Cases from the files and DICOM series of a folder, by their names and the names of their folders."""

import re
from dataclasses import replace
from pathlib import Path

from .bids import bids_cases, is_described_data_set
from .case import Case
from .case_ids import absolute, path_id
from .dicom_series import Series, series_in, series_of
from .entries import Entry, case_from, entry_for, place_of
from .generic_names import is_series_folder
from .listing import paths_in, volumes_among, walk
from .names import CONTRASTS, UNNAMED, is_dicom_file, stem_of
from .nnunet import numbered_channels, read_dataset_json
from .pairing import is_first_contrast, pair
from .search import Search
from .sessions import series_entries

NOT_THE_MAGNITUDE = re.compile(r"_part-(phase|real|imag)(_|$)")


def folder_cases(root: Path, search: Search) -> list[Case]:
    entries: list[Entry] = []
    series: list[Series] = []
    nested: list[Case] = []
    for folder, subfolders, files in walk(root):
        if folder != root and is_described_data_set(folder):
            nested += _nested_bids_cases(folder, root, search)
            subfolders.clear()
            continue
        for path in volumes_among(files):
            if NOT_THE_MAGNITUDE.search(stem_of(path)):
                search.skip(path, "a scan", "it is not the magnitude image")
            else:
                entries.append(entry_for(path, root, search.channels))
        if any(map(is_dicom_file, files)):
            series += series_in(folder)
    dataset = read_dataset_json(root, search.channels)
    entries = numbered_channels(entries, dataset.channels, search.channels) + series_entries(series, root, search)
    return [dataset.applied_to(case) for case in pair(entries, root, search)] + nested


def case_of_named_scan(path: Path, search: Search) -> Case:
    """The case that reads `path`, or one whose error says why none can."""
    is_series = path.is_dir() or is_dicom_file(path)
    root, named, neighbours = _series_around(path, search) if is_series else _files_around(path, search)
    if not search.uses(named.role):
        return case_from(named.case_id, [named], f"{path}: {search.why_unused(named.role)}")
    if search.channels == (UNNAMED,):
        search = replace(search, channels=(named.role,))
    neighbours = [entry for entry in neighbours if not _could_replace(entry, named, search)]
    cases = [case for case in pair([named, *neighbours], root, search) if named.path in case.images.values()]
    if len(cases) != 1:
        error = f"{path}: does not belong to exactly one {search.first_contrast}; name that scan, or use a case list"
        return case_from(named.case_id, [named], error)
    return cases[0]


def _could_replace(entry: Entry, named: Entry, search: Search) -> bool:
    if not entry.is_image:
        return False
    if not is_first_contrast(named, search):
        return entry.role == named.role
    return entry.case_id == named.case_id and (is_first_contrast(entry, search) or entry.part == named.part)


def _files_around(path: Path, search: Search) -> tuple[Path, Entry, list[Entry]]:
    """The root, the named file, and the files beside it or in a folder such as `t2/`."""
    root = path.parent.parent if path.parent.name.lower() in ("images", *CONTRASTS) else path.parent
    named = entry_for(path, root, search.channels)
    if not named.is_image:  # scan_mask.nii named by the user is still the scan to segment
        name = stem_of(path)
        named = Entry(path, UNNAMED, path_id(root, (), name), name, sessions=(place_of((), name),))
    if NOT_THE_MAGNITUDE.search(stem_of(path)):
        named = replace(named, error=f"{path}: is not the magnitude image")
    folders = {root, path.parent, *(sub for sub in paths_in(root) if sub.name.lower() in ("masks", *CONTRASTS))}
    files = [file for folder in sorted(folders) for file in volumes_among(paths_in(folder)) if file != path]
    entries = [entry_for(file, root, search.channels) for file in files]
    return root, named, entries + _partner_series(sorted(folders - {root}), root, search)


def _partner_series(folders: list[Path], root: Path, search: Search) -> list[Entry]:
    if len(search.channels) == 1:
        return []
    series = [one for folder in folders if any(map(is_dicom_file, paths_in(folder))) for one in series_in(folder)]
    return series_entries(series, root, search)


def _series_around(path: Path, search: Search) -> tuple[Path, Entry, list[Entry]]:
    """The root, the named series, and its session's other series and files."""
    series = series_of(absolute(path))
    folder = series.files[0].parent
    folders = [folder]
    if len(search.channels) != 1 and is_series_folder(folder.name, series.description):
        folders = [sibling for sibling in paths_in(folder.parent) if sibling.is_dir()]
    others = [other for sibling in folders for other in series_in(sibling) if series.files[0] not in other.files]
    root = folder.parent
    entries = series_entries([series, *others], root, search, named=series)
    named = next(entry for entry in entries if entry.path == series.path)
    entries.remove(named)
    beside = [*volumes_among(paths_in(root)), *volumes_among(paths_in(root / "masks"))]
    entries += [entry_for(file, root, search.channels) for file in beside]
    return root, named if named.is_image else replace(named, role=UNNAMED), entries


def _nested_bids_cases(folder: Path, root: Path, search: Search) -> list[Case]:
    """Several data sets may hold a sub-01, so these cases carry their folders' names and give plain outputs."""
    prefix = "_".join(folder.relative_to(root).parts)
    cases = bids_cases(folder, search)
    return [replace(case, id=f"{prefix}_{case.id}", bids_folder=None, bids_stem="") for case in cases]
