"""`ckpt_dir` during training: what may be resumed, and what must never be overwritten."""

import logging
import shutil
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .. import __version__
from ..data.errors import Refusal
from ..data.files import read_json, write_bytes, write_json
from ..model.folder import model_folder
from ..model.storage import MODEL_FILE, TRAINING_FOLDER, read_description
from ..settings import Settings, check_settings

log = logging.getLogger(__name__)

BEFORE_THEY_EXISTED = {"augment": False, "single_contrasts": False}  # how runs that do not record these behaved


def training_settings(bundle_root: str) -> Settings:
    """The settings of train.yaml. A run from another release keeps that release's defaults, so it still resumes."""

    def earlier_defaults(settings: Settings) -> dict[str, Any]:
        if settings["dataset_dir"] is None:
            return {}
        folder = RunFolder(model_folder(bundle_root, settings["ckpt_dir"], is_demo=False))
        earlier = folder.earlier
        if not earlier or not folder.is_taken or (release := earlier["versions"]["neurobundles"]) == __version__:
            return {}
        log.info("%s was begun by release %s, and keeps its default settings.", folder.path, release)
        recorded = BEFORE_THEY_EXISTED | earlier["settings"]
        return {key: value for key, value in recorded.items() if key not in earlier["changed"]}

    return check_settings(bundle_root, "train.yaml", earlier_defaults)


class RunFolder:
    """`model.pt` appears only when training has finished. All else lies in `training/`."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise Refusal(f"{path}: --ckpt_dir must be a folder")
        self.path, self.model, self.work = path, path / MODEL_FILE, path / TRAINING_FOLDER
        self.record, self.state, self.best = self.work / "run.json", self.work / "state.pt", self.work / MODEL_FILE

    @property
    def earlier(self) -> dict[str, Any]:
        """The record of the run that used this folder, if any."""
        return dict(read_json(self.record)) if self.record.is_file() else {}

    @property
    def holds_demo(self) -> bool:
        if self.model.exists():
            return read_description(self.model).phantom_size is not None
        return bool(self.earlier.get("demo"))

    @property
    def is_taken(self) -> bool:
        return (self.model.exists() or self.state.exists()) and not self.holds_demo

    def require_free_or_same(self, identity: dict[str, Any]) -> None:
        """Refuse a folder with a model or a checkpoint, unless its record has every part of `identity`."""
        if self.is_taken and (difference := self.difference_from(identity)):
            held = "a model" if self.model.exists() else "an unfinished run"
            raise Refusal(
                f"{self.path}: holds {held} {difference}. Name a new folder with --ckpt_dir"
                + (f", and add --init_from {self.path} to start from this model" if self.model.exists() else "")
            )

    def difference_from(self, identity: dict[str, Any]) -> str:
        earlier = self.earlier
        if not earlier:
            return "from elsewhere"
        if earlier["demo"] != identity["demo"]:
            return "trained on other data"
        new = identity["settings"]
        old = {key: value for key, value in BEFORE_THEY_EXISTED.items() if key in new} | earlier["settings"]
        if keys := [key for key in old | new if old.get(key) != new.get(key)]:
            return "with other settings: " + ", ".join(f"{key} was {old.get(key)}" for key in keys)
        return "trained on other data" if "data" in identity and earlier["data"] != identity["data"] else ""

    def lock(self) -> FileLock:
        """Two runs in one folder would mix their checkpoints."""
        try:
            self.work.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.work / ".lock", timeout=0)
            lock.acquire()
        except Timeout as error:
            raise Refusal(f"{self.path}: another training run is using this folder") from error
        except OSError as error:
            raise Refusal(f"{self.path}: cannot be written: {error.strerror}; name another --ckpt_dir") from error
        return lock

    def start_afresh(self, record: dict[str, Any], keep_model: bool) -> None:
        """With `keep_model`, model.pt stays until the new one is ready, and is kept with its record as a backup."""
        if keep_model and self.model.exists():
            backup = self.work / f"backup-{1 + max(map(_number, self.work.glob('backup-*')), default=0)}"
            for file in (self.model, self.record, self.work / "history.csv"):
                if file.exists():
                    write_bytes(backup / file.name, file.read_bytes())
        for file in (self.state, self.best, *([] if keep_model else [self.model])):
            file.unlink(missing_ok=True)
        shutil.rmtree(self.work / "tensorboard", ignore_errors=True)
        write_json(self.record, record)

    def tidy(self) -> None:
        """Drop what only resuming needs."""
        self.state.unlink(missing_ok=True)
        self.best.unlink(missing_ok=True)


def _number(backup: Path) -> int:
    digits = backup.name.removeprefix("backup-")
    return int(digits) if digits.isdecimal() else 0
