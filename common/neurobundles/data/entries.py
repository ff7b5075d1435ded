"""A file or DICOM series with what its path says, and the case that several of them make."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .case import Case
from .case_ids import FOLDER_ROLES, path_id
from .generic_names import is_generic
from .names import ANNOTATIONS, UNNAMED, split_role, stem_of


@dataclass(frozen=True)
class Entry:
    path: Path
    role: str
    id: str = ""
    name: str = ""  # the file's, without its role
    folders: tuple[str, ...] = ()  # below the root, without those that only give a role
    series: str = ""  # what a DICOM series adds to the id
    what: str = ""  # how to call a DICOM series in messages
    sessions: tuple[Hashable, ...] = ()  # keys that it shares with its other contrasts, the surest first
    error: str = ""

    @property
    def part(self) -> str:
        """A scan that names no contrast stands where the T1 would."""
        return "T1" if self.role == UNNAMED else self.role

    @property
    def is_image(self) -> bool:
        return self.role not in ANNOTATIONS.values()

    @property
    def case_id(self) -> str:
        return f"{self.id}_{self.series}" if self.series else self.id


def entry_for(path: Path, root: Path, channels: Sequence[str] = ()) -> Entry:
    parts = path.relative_to(root).parts[:-1]
    folders = tuple(part for part in parts if part.lower() not in FOLDER_ROLES)
    name, role = split_role(stem_of(path), channels)
    by_folder = role_by_folder(parts)
    if role == UNNAMED or (by_folder in ("label", "mask") and role not in ANNOTATIONS.values()):
        role = by_folder
    return Entry(path, role, path_id(root, folders, name), name, folders, sessions=(place_of(folders, name),))


def place_of(folders: Sequence[str], name: str) -> tuple[str, ...]:
    """A path without its generic folders, which `anna/mprage/T1.nii` and `anna/space/T2.nii` share."""
    return (*(folder for folder in folders if not is_generic(folder)), *([name] if name else []))


def role_by_folder(folders: Sequence[str]) -> str:
    return next((FOLDER_ROLES[name.lower()] for name in reversed(folders) if name.lower() in FOLDER_ROLES), UNNAMED)


def case_from(case_id: str, entries: Sequence[Entry], error: str = "") -> Case:
    """Images keep the order of `entries`. Two files for one part are the case's error."""
    kept: dict[str, Entry] = {}
    for entry in entries:
        first = kept.setdefault(entry.part, entry)
        error = error or entry.error
        if first.path != entry.path and not error:
            clash = "are both case" if entry.is_image else "play the same part in case"
            error = f"{first.path} and {entry.path} {clash} {case_id}; keep one, or use a case list"
    return Case(
        case_id,
        images={entry.role: entry.path for entry in kept.values() if entry.is_image},
        labels={role: kept[role].path for role in ("label", "left", "right") if role in kept},
        mask=kept["mask"].path if "mask" in kept else None,
        error=error,
    )
