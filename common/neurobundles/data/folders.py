"""Pairing the files below a folder into cases, by their names and the names of their folders."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .case import Case
from .errors import Refusal
from .files import checksum, read_json
from .names import (
    ANNOTATIONS,
    CONTRASTS,
    OUTDATED_FOLDER,
    RECORDS_FOLDER,
    UNNAMED,
    ending_of,
    is_dicom,
    split_role,
    stem_of,
)

MAX_FILES = 2_000_000
FOLDER_ROLES = {
    **dict.fromkeys(("images", "imagestr", "imagests"), UNNAMED),
    **dict.fromkeys(("labels", "labelstr", "labelsts"), "label"),
    "masks": "mask",
    **CONTRASTS,
}


@dataclass(frozen=True)
class Entry:
    """A volume file, with the case id and role that its name gives and the folders that may set it apart."""

    path: Path
    id: str
    role: str
    folders: tuple[str, ...] = ()

    @property
    def part(self) -> str:
        """A scan that names no contrast stands where the T1 would."""
        return "T1" if self.role == UNNAMED else self.role

    @property
    def is_image(self) -> bool:
        return self.role not in ANNOTATIONS.values()


def volumes_among(paths: Iterable[Path]) -> list[Path]:
    """The volume files, without hidden ones and with one file per header-and-image pair."""
    volumes = sorted(path for path in paths if ending_of(path) and not path.name.startswith("."))
    headers = {(path.parent, stem_of(path)) for path in volumes if ending_of(path).startswith(".hdr")}
    return [v for v in volumes if not (ending_of(v).startswith(".img") and (v.parent, stem_of(v)) in headers)]


def volumes_below(root: Path) -> Iterator[Path]:
    """Volume files and DICOM folders at any depth, but no hidden ones and none of our own results."""
    count, visited, ours = 0, set(), set()

    def refuse(error: OSError) -> None:
        raise Refusal(f"{error.filename}: cannot be listed: {error.strerror}")

    for name, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        folder = Path(name)
        if folder.resolve() in visited or folder in ours:
            subfolders.clear()
            continue
        visited.add(folder.resolve())
        if RECORDS_FOLDER in subfolders:
            ours |= _own_results(folder)
        subfolders[:] = sorted(sub for sub in subfolders if not sub.startswith(".") and sub != "__MACOSX")
        if (count := count + len(files)) > MAX_FILES:
            raise Refusal(f"{root}: holds more than the limit of {MAX_FILES:,} files; name a subfolder or a case list")
        yield from volumes_among(folder / file for file in files if folder / file not in ours)
        if any(is_dicom(folder / file) for file in files):
            yield folder


def _own_results(output_dir: Path) -> set[Path]:
    """What a run wrote there, which must never pass for a label. A mask that was edited since is the user's."""
    ours = {output_dir / OUTDATED_FOLDER}
    for record in (output_dir / RECORDS_FOLDER).glob("[!.]*.json"):
        files = {output_dir / name: digest for name, digest in read_json(record)["files"].items()}
        if all(digest in (None, checksum([path])) for path, digest in files.items() if path.is_file()):
            ours |= files.keys()
    return ours


def entry_for(path: Path, root: Path, channels: Sequence[str] = ()) -> Entry:
    parts = path.relative_to(root).parts[:-1]
    folders = tuple(part for part in parts if part.lower() not in FOLDER_ROLES)
    case, role = split_role(stem_of(path) or path.resolve().name, channels)
    by_folder = next((FOLDER_ROLES[part.lower()] for part in parts[::-1] if part.lower() in FOLDER_ROLES), UNNAMED)
    if role == UNNAMED or (by_folder in ("label", "mask") and role not in ANNOTATIONS.values()):
        role = by_folder
    return Entry(path, case or "_".join(folders) or root.resolve().name, role, folders if case else ())


def numbered_channels(entries: list[Entry], names: Sequence[str]) -> list[Entry]:
    """Read nnU-Net's `case_0000` and `case_0001` as channels, called `names` if the data set gives them."""

    def renamed(entry: Entry) -> Entry:
        number = int(entry.id[-4:])
        return replace(entry, id=entry.id[:-5], role=names[number] if number < len(names) else entry.id[-4:])

    images = [entry for entry in entries if entry.is_image]
    if not all(entry.role == UNNAMED and re.search(r"._00\d\d$", entry.id) for entry in images):
        return entries
    ids = {entry.id[:-5] for entry in images}
    is_numbered = ids == {entry.id[:-5] for entry in images if entry.id.endswith("_0000")}
    if not is_numbered or (len(ids) == 1 and len(images) > max(len(names), 1)):  # scan_0000, scan_0001 count cases
        return entries
    return [renamed(entry) if entry.is_image else entry for entry in entries]


def pair(entries: Iterable[Entry]) -> list[Case]:
    """Group entries by case id. Equal ids in different folders get their folders' names in front."""
    entries = [entry for entry in entries if entry.role != "probabilities"]
    ids = {entry.id for entry in entries if entry.is_image}
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.id if entry.is_image else _owner(entry, ids)].append(entry)
    cases = []
    for case_id, group in groups.items():
        if len({entry.part for entry in group}) == len(group):
            cases.append(case_from(case_id, group))
            continue
        by_folder: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
        for entry in group:
            by_folder[entry.folders].append(entry)
        for folders, members in by_folder.items():
            parts = folders if case_id in folders or len(by_folder) == 1 else (*folders, case_id)
            cases.append(case_from("_".join(parts) if len(by_folder) > 1 else case_id, members))
    return cases


def _owner(entry: Entry, ids: set[str]) -> str:
    """The longest case id that the entry's starts with, up to a separator. `a_lesion_mask` is no mask of a's brain."""
    name = entry.id
    if entry.role == "mask" and "masks" not in (part.lower() for part in entry.path.parts[-3:-1]):
        return name if name in ids else re.sub(r"(?i)([-_](t1w?|brain|bet))+$", "", name)
    starts = [name, *(name[: found.start()] for found in reversed(list(re.finditer(r"[-_. ]", name))))]
    return next((start for start in starts if start in ids), name)


def case_from(case_id: str, entries: Sequence[Entry]) -> Case:
    paths: dict[str, Path] = {}
    for entry in entries:
        if paths.setdefault(entry.part, entry.path) != entry.path and entry.is_image:
            raise Refusal(f"{paths[entry.part]} and {entry.path} are both case {case_id}; keep one, or use a case list")
    twins = [f"{paths[entry.part]} and {entry.path}" for entry in entries if paths[entry.part] != entry.path]
    return Case(
        case_id,
        images={entry.role: entry.path for entry in sorted(entries, key=lambda entry: entry.role) if entry.is_image},
        labels={role: paths[role] for role in ("label", "left", "right") if role in paths},
        mask=paths.get("mask"),
        fault=f"{twins[0]} play the same part in case {case_id}; keep one, or use a case list" if twins else "",
    )
