"""Case ids. Each follows from the case's own path alone, so it stays the same as a study grows."""

import hashlib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from .case import Case
from .generic_names import is_generic, is_series_folder, is_visit, names_a_kind_of_scan, words_of
from .names import CONTRASTS, UNNAMED, printable

MAX_ID_BYTES = 200
MAX_PATH_ID_BYTES = 170  # leaves room for a series number
NOT_IN_A_FILE_NAME = r"^\.|[/\\\0\n]"
FOLDER_ROLES = {
    **dict.fromkeys(("images", "imagestr", "imagests"), UNNAMED),
    **dict.fromkeys(("labels", "labelstr", "labelsts"), "label"),
    "masks": "mask",
    **CONTRASTS,
}


def absolute(path: Path) -> Path:
    """Without `..`, but otherwise with links as they are: a link's name may be the subject's."""
    return path.resolve() if ".." in path.parts else path.absolute()


def path_id(root: Path, folders: Sequence[str], name: str, description: str = "") -> str:
    """The id of a scan called `name`, without its role, in `folders` below `root`. A DICOM series has no name."""
    folders = [folder for folder in folders if folder.lower() not in FOLDER_ROLES]
    if is_generic(name) and not any(_names_a_subject(folder, description) for folder in folders):
        root = absolute(root)
        is_plain_file = name and not folders and not names_a_kind_of_scan(f"{root.name}_{name}")
        if not is_plain_file:
            folders = [*_folders_from_the_subject(root, description), *folders]
    if not name or name in folders:
        return _shortened("_".join(folders) or "scan", MAX_PATH_ID_BYTES)
    if folders and words_of(name)[: len(words_of(folders[-1]))] == words_of(folders[-1]):
        folders.pop()
    folders = [folder for folder in folders if not _repeats(name, folder)]
    return _shortened("_".join([*folders, name]), MAX_PATH_ID_BYTES) if folders else name


def with_usable_ids(cases: Iterable[Case]) -> list[Case]:
    """Give each case an id of its own that can start a file name. Those that had none get an error."""
    namesakes: dict[str, list[Case]] = defaultdict(list)
    for case in map(_with_usable_id, cases):
        namesakes[_as_file_systems_compare(case.id)].append(case)
    taken, result = set(namesakes), []
    for group in namesakes.values():
        group.sort(key=lambda case: case.path)
        number = 1
        for index, case in enumerate(group):
            if len(group) > 1:
                other = group[0 if index else 1]
                error = f"{case.path} and {other.path} are both case {case.id}; each case needs its own id"
                case = replace(case, error=printable(error))
            if index:
                number += 1
                while _as_file_systems_compare(f"{case.id}~{number}") in taken:
                    number += 1
                case = replace(case, id=f"{case.id}~{number}")
            result.append(case)
    return result


def _names_a_subject(folder: str, description: str) -> bool:
    return not (is_series_folder(folder, description) or is_visit(folder) or folder.lower() in FOLDER_ROLES)


def _folders_from_the_subject(root: Path, description: str) -> list[str]:
    """The names from the nearest subject's folder down to `root`."""
    names: list[str] = []
    for folder in (root, *root.parents):
        if names and folder == Path("~").expanduser():  # its name is the user's, and tables get shared
            break
        names.insert(0, folder.name.lstrip("."))
        if _names_a_subject(folder.name, description):
            break
    return [name for name in names if name and name.lower() not in FOLDER_ROLES]


def _repeats(name: str, folder: str) -> bool:
    """Whether a file's name holds its folder's. A short one, such as `1`, may be there by chance."""
    return len(folder) > 3 and f" {' '.join(words_of(folder))} " in f" {' '.join(words_of(name))} "


def _with_usable_id(case: Case) -> Case:
    shown = printable(case.id)
    if len(shown.encode()) <= MAX_ID_BYTES and not re.search(NOT_IN_A_FILE_NAME, case.id):
        return replace(case, id=shown, error=printable(case.error))
    error = f"{case.path}: its case id '{shown}' cannot be the start of a file name"
    stand_in = _with_digest(re.sub(NOT_IN_A_FILE_NAME, "_", shown), shown, MAX_PATH_ID_BYTES)
    return replace(case, id=stand_in, error=printable(error), bids_folder=None, bids_stem="")


def _shortened(text: str, max_bytes: int) -> str:
    shown = printable(text)
    return text if len(shown.encode()) <= max_bytes else _with_digest(shown, shown, max_bytes)


def _with_digest(text: str, source: str, max_bytes: int) -> str:
    digest = hashlib.sha256(source.encode()).hexdigest()[:8]
    start = text.encode()[: max_bytes - len(digest) - 1].decode(errors="ignore")
    return f"{start}~{digest}"


def _as_file_systems_compare(name: str) -> str:
    """macOS and Windows ignore letter case, and macOS also how an accent is composed."""
    return unicodedata.normalize("NFC", name).casefold()
