"""`ckpt_dir` during training: what may be resumed, and what must never be overwritten."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from filelock import Timeout

from .. import __version__
from ..data.errors import Refusal
from ..data.files import DRAFT_PREFIX, read_json, write_bytes, write_json
from ..data.locks import has_locks, locked
from ..model.storage import MODEL_FILE, TRAINING_FOLDER, read_metadata

# How the runs behaved that do not record these settings.
BEFORE_THEY_EXISTED = {
    "augment": False,
    "single_contrasts": False,
    "clip_outliers": True,
    "sample_seed": None,
    "strip": False,
    "slices_until": 0.0,
    "effect_chance": 0.3,
}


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
    def earlier_release(self) -> str | None:
        """The release that began this folder's run, if it is not this one."""
        release = self.earlier.get("versions", {}).get("neurobundles") if self.is_taken else None
        return None if release == __version__ else release

    @property
    def holds_demo(self) -> bool:
        if self.model.exists():
            return read_metadata(self.model).phantom_size is not None
        return bool(self.earlier.get("demo"))

    @property
    def is_taken(self) -> bool:
        return (self.model.exists() or self.state.exists()) and not self.holds_demo

    def require_free_or_same(self, identity: Mapping[str, Any]) -> None:
        """Refuse a folder with a model or a checkpoint, unless its record has every part of `identity`."""
        if self.is_taken and (difference := self.difference_from(identity)):
            held = "a model" if self.model.exists() else "an unfinished run"
            raise Refusal(
                f"{self.path}: holds {held} {difference}. Name a new folder with --ckpt_dir"
                + (f", and add --init_from {self.path} to start from this model" if self.model.exists() else "")
            )

    def difference_from(self, identity: Mapping[str, Any]) -> str:
        earlier = self.earlier
        if not earlier:
            return "from elsewhere"
        if earlier["demo"] != identity["demo"]:
            return "trained on other data"
        new = identity["settings"]
        old = {key: value for key, value in BEFORE_THEY_EXISTED.items() if key in new} | earlier["settings"]
        # The order of classes is that of the network's outputs, so values are compared as they are written.
        if keys := [key for key in new if _differ(old.get(key), new.get(key))]:
            return "with other settings: " + ", ".join(f"{key} was {old.get(key)}" for key in keys)
        if difference := self._wiring_difference(earlier, identity["wiring"]):
            return difference
        data = identity.get("data", {})
        return "trained on other data" if any(earlier["data"].get(key, data[key]) != data[key] for key in data) else ""

    def _wiring_difference(self, earlier: Mapping[str, Any], new: Mapping[str, Any]) -> str:
        """Another release has other stock wiring and code, so only what the user changed is compared with it."""
        old = earlier.get("wiring")
        if old is None:  # release 0.2.0 recorded only what was typed, among the settings
            old = {"changes": {key: new["changes"].get(key) for key in earlier["settings"] if not key.isidentifier()}}
        changes = old["changes"] | new["changes"]
        if keys := [key for key in changes if old["changes"].get(key) != new["changes"].get(key)]:
            return "with other wiring: " + ", ".join(keys)
        if old.get("user_code", new["user_code"]) != new["user_code"]:
            return "trained before your own modules were edited"
        if earlier["versions"]["neurobundles"] != __version__:
            return ""
        if old["config"] != new["config"]:
            return "trained before train.yaml was edited"
        return "trained by other code of this release" if self.model.exists() and old["code"] != new["code"] else ""

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Two runs in one folder would mix their checkpoints."""
        with ExitStack() as stack:
            try:
                self.work.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(self.work / ".lock", has_locks(self.work), timeout=0))
            except Timeout as error:
                raise Refusal(f"{self.path}: another training run is using this folder") from error
            except OSError as error:
                raise Refusal(f"{self.path}: cannot be written: {error.strerror}; name another --ckpt_dir") from error
            for draft in [*self.path.glob(f"{DRAFT_PREFIX}*{MODEL_FILE}"), *self.work.glob(f"{DRAFT_PREFIX}*")]:
                draft.unlink()  # a kill left it
            yield

    def start_afresh(self, record: Mapping[str, Any], keep_model: bool) -> None:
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


def _differ(old: Any, new: Any) -> bool:
    return bool(old != new) or (isinstance(old, dict) and list(old) != list(new))


def _number(backup: Path) -> int:
    digits = backup.name.removeprefix("backup-")
    return int(digits) if digits.isdecimal() else 0
