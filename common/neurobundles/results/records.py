"""What an output folder remembers of each case: its result, what made it, and which files are ours."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..data.errors import Refusal
from ..data.files import checksum, read_json, write_json
from ..data.names import OUTDATED_FOLDER, RECORDS_FOLDER, natural_order

log = logging.getLogger(__name__)

OUR_TABLES = ("volumes.csv", "metrics.csv", "summary.csv", "report.html", "run.json")


@dataclass
class Record:
    case: str
    source: str
    status: str = "failed"  # ok, flagged or failed
    notes: list[str] = field(default_factory=lambda: ["the run stopped before this case was written"])
    inputs: str = ""  # checksum of the scan's files
    recipe: str = ""  # checksum of the model, the settings and the version
    truth: str = ""  # checksum of the label files that `metrics` is against
    model: str = ""
    files: dict[str, str | None] = field(default_factory=dict)  # checksums; None while one is being written
    volumes_mm3: dict[str, float] = field(default_factory=dict)
    measures: dict[str, float | None] = field(default_factory=dict)  # further columns of volumes.csv
    split: str = ""
    fold: int | None = None
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)
    format_version: int = 1


class Records:
    def __init__(self, output_dir: Path) -> None:
        self.root, self.folder = output_dir, output_dir / RECORDS_FOLDER

    def open(self) -> None:
        if not self.folder.exists():
            for name in OUR_TABLES:
                if (self.root / name).exists() and not self.folder.exists():  # another task may have just begun
                    raise Refusal(f"{self.root / name}: is not from this program; name another --output_dir")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise Refusal(f"{self.root}: cannot be written: {error.strerror}") from error

    def get(self, case: str) -> Record | None:
        path = self.folder / f"{case}.json"
        return _parsed(read_json(path), path) if path.is_file() else None

    def put(self, record: Record) -> None:
        write_json(self.folder / f"{record.case}.json", asdict(record))

    def all(self) -> list[Record]:
        paths = [path for path in self.folder.glob("*.json") if not path.name.startswith(".")]
        return sorted((_parsed(read_json(path), path) for path in paths), key=lambda record: natural_order(record.case))

    def picture(self, case: str) -> Path:
        return self.folder / f"{case}.jpg"

    def is_intact(self, record: Record) -> bool:
        return all(self._checksum(name) == expected for name, expected in record.files.items())

    def require_ours(self, paths: list[Path], earlier: Record | None) -> None:
        """A file that we did not write, or that was edited since, is the user's."""
        ours = earlier.files if earlier else {}
        for path in paths:
            name = self.name_of(path)
            if path.exists() and (name not in ours or ours[name] not in (None, self._checksum(name))):
                cause = "was edited after it was written" if name in ours else "is not from this program"
                raise Refusal(f"{path}: {cause}, and is left as it is; move it, or name another --output_dir")

    def set_aside(self, name: str) -> None:
        """Move a result that no longer holds to where no one takes it for a current one."""
        if (self.root / name).exists():
            folder = self.root / OUTDATED_FOLDER
            places = (folder / str(number or "") / Path(name).name for number in count())
            place = next(place for place in places if not place.exists())
            place.parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).replace(place)

    @contextmanager
    def rewriting_tables(self) -> Iterator[None]:
        """Keeps other tasks out, and first sets aside any table that was edited since it was written."""
        ledger = self.folder / ".tables.json"
        with FileLock(self.folder / ".lock"):
            for name, written in (read_json(ledger) if ledger.exists() else {}).items():
                if self._checksum(name) not in (written, ""):
                    log.warning("%s: was edited, and moves to %s/", self.root / name, OUTDATED_FOLDER)
                    self.set_aside(name)
            yield
            write_json(ledger, {name: self._checksum(name) for name in OUR_TABLES})

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _checksum(self, name: str) -> str:
        return checksum([self.root / name]) if (self.root / name).is_file() else ""


def _parsed(values: Any, path: Path) -> Record:
    try:
        return Record(**values)
    except TypeError as error:
        raise Refusal(f"{path}: is not a record that this release can read") from error
