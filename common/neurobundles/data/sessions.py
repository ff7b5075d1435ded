"""Choosing among the DICOM series of each scanning session, and naming them."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pydicom

from .case_ids import FOLDER_ROLES, absolute, path_id
from .dicom_series import Series
from .entries import Entry, place_of, role_by_folder
from .generic_names import is_series_folder, words_of
from .library_messages import messages_of
from .names import ANNOTATIONS, UNNAMED, split_role
from .search import Search


@dataclass(frozen=True)
class Session:
    folder: Path  # the nearest that is not named after a series
    study: str  # the patient's id and the study's UID, where the headers have one


def series_entries(found: Sequence[Series], root: Path, search: Search, named: Series | None = None) -> list[Entry]:
    """An entry for each series that may be a channel. The others are listed as skipped."""
    sessions = _sessions(found)
    by_session: dict[Session, list[Series]] = defaultdict(list)
    for series, session in zip(found, sessions, strict=True):
        by_session[session].append(series)
    # Some anonymisers give each series a study of its own, so a series must also be alone in its folder.
    in_folder = Counter(session.folder for session in sessions)
    usable_in_folder = Counter(sessions[index].folder for index, series in enumerate(found) if not series.unusable)
    entries = []
    for session, members in by_session.items():
        exact, loose = _picked(members, search.series)
        for series in members:
            entry = _entry(series, session, root, search)
            is_demanded = series == named or series in exact or in_folder[session.folder] == 1 == len(members)
            is_lone = usable_in_folder[session.folder] == 1
            if search.series and series != named and series not in exact + loose:
                search.skip(series.path, entry.what, "--series does not name it")
            elif series.unusable and is_demanded:
                error = f"{series.path}: {entry.what} cannot be segmented: {series.unusable}"
                entries.append(replace(entry, role=UNNAMED, error=error))
            elif series.unusable:
                search.skip(series.path, entry.what, series.unusable)
            elif entry.role == UNNAMED and not (is_demanded or is_lone or series in loose):
                search.skip(series.path, entry.what, "its headers do not tell its contrast; --series picks it")
            else:
                entries.append(entry)
    return entries


def _picked(members: list[Series], picks: Iterable[str]) -> tuple[list[Series], list[Series]]:
    """The series with a picked number or description, and failing that those whose description holds the pick."""
    exact, loose = [], []
    for pick in (pick.strip().casefold() for pick in picks):
        if pick.isdecimal():
            exact += [series for series in members if series.number == int(pick)]
        elif same := [series for series in members if series.description.casefold() == pick]:
            exact += same
        else:
            loose += [series for series in members if pick in series.description.casefold()]
    return exact, loose


def _entry(series: Series, session: Session, root: Path, search: Search) -> Entry:
    folder, root = absolute(series.files[0].parent), absolute(root)
    if folder == root:
        root = root.parent
    *parents, last = folder.relative_to(root).parts or ("",)
    name, role = split_role(last, search.channels)
    if role == UNNAMED:
        role = role_by_folder([*parents, last])
    folders = tuple(part for part in (*parents, name) if part and part.lower() not in FOLDER_ROLES)
    # A folder's name speaks for its only series, unless it just repeats a description such as "T1 FLAIR".
    words = set(words_of(series.description))
    is_described = len(words) > 1 and words <= set(words_of(last)) and bool(series.contrast)
    is_named = role != UNNAMED and series.path.is_dir() and not is_described
    if not is_named and role not in ANNOTATIONS.values():
        role = series.contrast or UNNAMED
    # With its role cut off, 5_T1 would pass for subject 5.
    described = f"{series.description} {name if _is_series_number(name, series) else ''}"
    return Entry(
        series.path,
        role,
        path_id(root, folders, "", described),
        name,
        folders[:-1] if folders[-1:] == (name,) else folders,
        series=series_label(series),
        what=f"DICOM series {series}",
        sessions=(place_of(folders, ""), session) if is_named else (session,),
    )


def series_label(series: Series) -> str:
    """Every series carries its number, so that a second one in its folder changes no id."""
    number = "".join(words_of(re.sub(r"\W", " ", series.description))) if series.number is None else series.number
    volume = re.search(r"\b(echo|part) (\d+)$", series.description)
    return f"series-{number if number != '' else 'unnamed'}" + (f"_{volume[1]}-{volume[2]}" if volume else "")


def _is_series_number(name: str, series: Series) -> bool:
    return name.isdecimal() and int(name) == series.number


def _sessions(found: Sequence[Series]) -> list[Session]:
    """A series' session is its study in its subject's folder: UIDs alone do not survive every anonymiser."""
    sessions = []
    for series in found:
        folder, study = absolute(series.files[0].parent), _study(series.files[0])
        while folder != folder.parent and _is_named_after(folder.name, series, bool(study)):
            folder = folder.parent
        sessions.append(Session(folder, study))

    # A folder with one series and a name of unknown kind joins its siblings from the same study.
    sizes = Counter(sessions)
    siblings: dict[Session, list[int]] = defaultdict(list)
    for index, session in enumerate(sessions):
        if session.study and sizes[session] == 1:
            siblings[replace(session, folder=session.folder.parent)].append(index)
    for parent, indices in siblings.items():
        has_company = len(indices) > 1 or parent in sizes
        if has_company and len({found[index].number for index in indices}) == len(indices):
            for index in indices:
                sessions[index] = parent
    return sessions


def _is_named_after(folder: str, series: Series, has_study: bool) -> bool:
    """In `002_T1`, only a study's UID or the series' own number shows that 002 is no subject."""
    numbers = [word for word in words_of(folder) if word.isdecimal() and word not in words_of(series.description)]
    is_safe = has_study or not numbers or any(_is_series_number(number, series) for number in numbers)
    return is_safe and is_series_folder(folder, series.description)


def _study(file: Path) -> str:
    with messages_of("pydicom"):
        try:
            tags = ["PatientID", "StudyInstanceUID"]
            header = pydicom.dcmread(file, stop_before_pixels=True, force=True, specific_tags=tags)
            return f"{header.get('PatientID', '')} {header.StudyInstanceUID}" if header.get("StudyInstanceUID") else ""
        except Exception:  # reading the series reports a damaged header
            return ""
