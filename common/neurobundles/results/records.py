"""What an output folder remembers of each case: its result, what made it, and which files are ours."""

import logging
import os
import re
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from ..data.errors import Refusal
from ..data.files import checksum, read_json, replacing, write_json
from ..data.locks import has_locks, locked
from ..data.names import OUTDATED_FOLDER, RECORDS_FOLDER, natural_order

log = logging.getLogger(__name__)

FORMAT_VERSION = 2
OUR_TABLES = ("volumes.csv", "metrics.csv", "summary.csv", "report.html", "run.json")
PROBABILITIES = re.compile(r"_prob(seg)?\.(nii\.gz|json)$")
CASE_LOCKS = 64  # enough that the parts of a divided run seldom wait for each other


@dataclass
class Record:
    case: str
    source: str  # the absolute path of the first file read
    status: str = "failed"  # ok, flagged or failed
    notes: list[str] = field(default_factory=lambda: ["the run stopped before this case was written"])
    sources: list[str] = field(default_factory=list)  # every file read, as the tables show them
    stamp: str = ""  # the size and time of `source`, to notice a change without reading it
    inputs: str = ""  # checksum of the scan's files
    voxels: str = ""  # digest of its first contrast, the same in any format
    recipe: str = ""  # checksum of the model, the settings, the wiring and the code
    environment: str = ""  # checksum of the device, the precision and the libraries, which only round differently
    truth: str = ""  # checksum of the label files that `metrics` is against
    scheme: str = ""  # checksum of the label values that made the classes
    model: str = ""
    files: dict[str, str | None] = field(default_factory=dict)  # checksums; None while one is being written
    volumes_mm3: dict[str, float] = field(default_factory=dict)
    measures: dict[str, float | str | None] = field(default_factory=dict)  # further columns of volumes.csv
    split: str = ""
    fold: int | None = None
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    @property
    def is_in_place(self) -> bool:
        """Whether its scan still lies, unchanged, where it was read."""
        now = stamp_of(Path(self.source))
        return bool(now) and self.stamp in ("", now)


def absolute(path: Path) -> Path:
    """Links stay, as their names are the study's."""
    return Path(os.path.abspath(path))  # noqa: PTH100  `Path.absolute` keeps `..`


def stamp_of(path: Path) -> str:
    """Empty for what does not exist."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return "folder" if path.is_dir() else f"{status.st_size} {status.st_mtime_ns}"


class Records:
    def __init__(self, output_dir: Path) -> None:
        self.root, self.folder = output_dir, output_dir / RECORDS_FOLDER
        self._ledger, self._has_locks = self.folder / ".tables.json", False

    def open(self) -> None:
        """Refuse now what would otherwise fail after all the work."""
        if not self.folder.exists():
            for name in OUR_TABLES:
                if (self.root / name).exists() and not self.folder.exists():  # another task may have just begun
                    raise Refusal(f"{self.root / name}: is not from this program; name another --output_dir")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            for folder in (self.root, self.folder):
                tempfile.TemporaryFile(dir=folder).close()
        except OSError as error:
            raise Refusal(f"{self.root}: cannot be written: {error.strerror}; name another --output_dir") from error
        self._has_locks = has_locks(self.folder)

    def lock(self, case: str | None = None) -> AbstractContextManager[None]:
        """Keeps other runs from one case, or from the tables and the ids."""
        name = ".lock" if case is None else f".lock{zlib.crc32(case.encode(errors='replace')) % CASE_LOCKS}"
        return locked(self.folder / name, self._has_locks)

    def get(self, case: str) -> Record | None:
        path = self.folder / f"{case}.json"
        return _parsed(read_json(path), path) if path.is_file() else None

    def put(self, record: Record) -> None:
        write_json(self.folder / f"{record.case}.json", asdict(record))

    def remove(self, case: str) -> None:
        (self.folder / f"{case}.json").unlink()
        self.picture(case).unlink(missing_ok=True)

    def all(self) -> list[Record]:
        paths = [path for path in self.folder.glob("*.json") if not path.name.startswith(".")]
        return sorted((_parsed(read_json(path), path) for path in paths), key=lambda record: natural_order(record.case))

    def picture(self, case: str) -> Path:
        return self.folder / f"{case}.jpg"

    def is_intact(self, record: Record) -> bool:
        return all(self._checksum(name) == expected for name, expected in record.files.items())

    def edited_files(self, record: Record) -> list[str]:
        """Of its masks. Probability maps are large, and nobody corrects them."""
        masks = {name: written for name, written in record.files.items() if not PROBABILITIES.search(name)}
        return [name for name, written in masks.items() if written and self._checksum(name) not in ("", written)]

    def require_ours(self, paths: list[Path], earlier: Record | None) -> None:
        """A file that we did not write, or that was edited since, is the user's. So is its case, under any name."""
        written = earlier.files if earlier else {}
        edited = [
            self.root / name for name, known in written.items() if known and self._checksum(name) not in ("", known)
        ]
        foreign = [path for path in paths if path.exists() and self.name_of(path) not in written]
        for found, cause in ((edited, "was edited after it was written"), (foreign, "is not from this program")):
            if found:
                raise Refusal(f"{found[0]}: {cause}, and is left as it is; move it, or name another --output_dir")

    def set_aside(self, name: str) -> None:
        """Move a result that no longer holds to where no one takes it for a current one."""
        if (self.root / name).exists():
            folder = self.root / OUTDATED_FOLDER
            places = (folder / str(number or "") / Path(name).name for number in count())
            place = next(place for place in places if not place.exists())
            place.parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).replace(place)

    @contextmanager
    def writing_table(self, name: str) -> Iterator[Path]:
        """Yield a draft that then replaces the table. A table that was edited since it was written is set aside.

        The ledger learns the new checksum first and keeps the old, so wherever this stops, the table is known as ours.
        """
        ledger = read_json(self._ledger) if self._ledger.exists() else {}
        known, present = ledger.get(name, []), self._checksum(name)
        with replacing(self.root / name) as draft:
            yield draft
            if present and present not in ([known] if isinstance(known, str) else known):
                log.warning("%s: was edited or written by another, and moves to %s/", self.root / name, OUTDATED_FOLDER)
                self.set_aside(name)
            write_json(self._ledger, ledger | {name: [present, checksum([draft])]})

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _checksum(self, name: str) -> str:
        return checksum([self.root / name]) if (self.root / name).is_file() else ""


def _parsed(values: Any, path: Path) -> Record:
    try:
        record = Record(**values)
    except TypeError as error:
        raise Refusal(f"{path}: is not a record that this release can read") from error
    if record.format_version < FORMAT_VERSION:
        record.sources, record.format_version = [Path(record.source).name], FORMAT_VERSION
    return record
