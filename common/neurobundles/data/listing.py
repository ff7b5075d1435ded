"""Listing the volume files below a folder, without this program's own results."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from .errors import Refusal
from .files import checksum, read_json
from .names import OUTDATED_FOLDER, RECORDS_FOLDER, STRIPPED_RESULT, stem_of, suffix_of

MAX_FILES = 2_000_000


def volumes_among(paths: Iterable[Path]) -> list[Path]:
    """The volume files, without hidden ones and with one file per header-and-image pair."""
    volumes = sorted(path for path in paths if suffix_of(path) and not path.name.startswith("."))
    headers = {(path.parent, stem_of(path)) for path in volumes if suffix_of(path).startswith(".hdr")}
    return [v for v in volumes if not (suffix_of(v).startswith(".img") and (v.parent, stem_of(v)) in headers)]


def paths_in(folder: Path) -> list[Path]:
    """What is directly in `folder`, and nothing if that is no folder."""
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise Refusal(f"{folder}: cannot be listed: {error.strerror}") from error


def walk(root: Path) -> Iterator[tuple[Path, list[str], list[Path]]]:
    """Each folder with its subfolders' names and its files. As with `os.walk`, clearing the names prunes the walk."""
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
            ours |= own_results(folder)
        subfolders[:] = sorted(sub for sub in subfolders if not sub.startswith(".") and sub != "__MACOSX")
        if (count := count + len(files)) > MAX_FILES:
            raise Refusal(f"{root}: holds more than the limit of {MAX_FILES:,} files; name a subfolder or a case list")
        yield folder, subfolders, [folder / file for file in files if folder / file not in ours]


def own_results(output_dir: Path) -> set[Path]:
    """What a run wrote there, which must never pass for a label. A mask that was edited since is the user's."""
    ours = {output_dir / OUTDATED_FOLDER}
    for record in (output_dir / RECORDS_FOLDER).glob("[!.]*.json"):
        files = {output_dir / name: digest for name, digest in read_json(record)["files"].items()}
        edited = {path for path, digest in files.items() if path.is_file() and digest not in (None, checksum([path]))}
        ours |= {path for path in files.keys() - edited if not edited or STRIPPED_RESULT.search(path.name)}
    return ours
