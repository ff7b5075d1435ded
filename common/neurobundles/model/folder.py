"""The model that inference uses: `ckpt_dir`'s own, or those of the folds below it."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from ..data.errors import Refusal
from ..data.files import checksum
from ..settings import contrast_list
from .building import Architecture, Ensemble, load_network
from .description import Description
from .storage import MODEL_FILE, TRAINING_FOLDER, read_description


def model_folder(bundle_root: str | Path, ckpt_dir: str | Path | None, is_demo: bool) -> Path:
    return Path(ckpt_dir) if ckpt_dir else Path(bundle_root, "models", "demo" if is_demo else "")


class ModelFolder:
    """`channels` is the setting of that name."""

    def __init__(
        self, architecture: Architecture, bundle_root: str, ckpt_dir: str | Path | None = None, channels: Any = None
    ) -> None:
        self.asked_channels = contrast_list(channels) if channels else None  # MONAI Label passes it unchecked
        self.architecture, self.bundle_root, self.ckpt_dir = architecture, bundle_root, ckpt_dir
        self.is_demo = False
        self._read: tuple[object, Description] | None = None

    @property
    def path(self) -> Path:
        return model_folder(self.bundle_root, self.ckpt_dir, self.is_demo)

    @property
    def files(self) -> list[Path]:
        if self.path.is_file():
            return [self.path]
        if (self.path / MODEL_FILE).is_file():
            return [self.path / MODEL_FILE]
        runs = sorted(self.path.glob(f"*/{TRAINING_FOLDER}")) if self.ckpt_dir else []
        below = sorted(self.path.glob(f"*/{MODEL_FILE}")) if self.ckpt_dir else []
        for run in [self.path / TRAINING_FOLDER, *runs]:
            if (run / MODEL_FILE).is_file() and not (run.parent / MODEL_FILE).is_file():
                raise Refusal(
                    f"{run.parent}: training has not finished. Run its command again to resume, "
                    f"or try the best model so far with --ckpt_dir {run}"
                )
        if not below:
            data = "" if self.is_demo else " --dataset_dir DATA"
            raise Refusal(
                f"{self.path / MODEL_FILE}: there is no model. Name a trained one with --ckpt_dir, or train one: "
                f"python -m monai.bundle run --config_file {Path(self.bundle_root, 'configs', 'train.yaml')}{data}"
            )
        return below

    @property
    def description(self) -> Description:
        """Read again whenever a file changes, as it does under a running MONAI Label server."""
        files = self.files
        stamp = [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in files]
        if self._read is None or self._read[0] != stamp:
            descriptions = [read_description(file) for file in files]
            if files[0].parent != self.path and files[0] != self.path:
                _require_folds(self.path, files, descriptions)
            self._read = stamp, _merged(descriptions)
        return self._read[1]

    @property
    def channels(self) -> list[str]:
        """The contrasts to read: the model's, or the one that was asked for."""
        description, asked = self.description, self.asked_channels
        if not asked or set(asked) == set(description.channels):
            return description.channels
        is_one_of_them = len(asked) == 1 and asked[0] in description.channels
        if is_one_of_them and description.takes_single_contrasts:
            return asked
        advice = "; one trained with --single_contrasts true takes each alone too" if is_one_of_them else ""
        raise Refusal(f"--channels is {','.join(asked)}, but the model takes {','.join(description.channels)}{advice}")

    @property
    def is_narrowed(self) -> bool:
        return self.channels != self.description.channels

    @property
    def checksum(self) -> str:
        return checksum(self.files)

    def network(self) -> nn.Module:
        """The trained network. A bundle without weights gives an untrained one, for the model zoo's shape checks."""
        if not self.ckpt_dir and not (self.path / MODEL_FILE).exists():
            return self.architecture()
        members = [load_network(self.architecture, file) for file in self.files]
        return members[0] if len(members) == 1 else Ensemble(members)


def _require_folds(folder: Path, files: list[Path], descriptions: list[Description]) -> None:
    first = descriptions[0]
    for file, other in zip(files, descriptions, strict=True):
        if other.fold is None:
            raise Refusal(f"{folder}: holds no {MODEL_FILE}, and {file} is no fold; did you mean {file.parent}?")
        same_classes = list(other.classes.items()) == list(first.classes.items())
        if not same_classes or (other.channels, other.spacing_mm) != (first.channels, first.spacing_mm):
            raise Refusal(f"{files[0]} and {file} differ in channels, classes or voxel size, and cannot be averaged")


def _merged(descriptions: list[Description]) -> Description:
    merged = replace(descriptions[0], profiles=[profile for one in descriptions for profile in one.profiles])
    return merged.with_inference(single_contrasts=all(one.takes_single_contrasts for one in descriptions))
