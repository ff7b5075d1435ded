"""The model that inference uses: `ckpt_dir`'s own, or those of the folds below it."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from ..data.errors import Refusal
from ..data.files import checksum
from ..data.names import contrast_name
from ..networks.ensemble import Ensemble
from .loading import Architecture, load_into, load_network
from .metadata import ModelMetadata
from .storage import MODEL_FILE, TRAINING_FOLDER, read_metadata

# A program that has built its pipeline cannot follow a change of these.
FIXED_ONCE_READ = ("architecture", "network_arguments", "channels", "classes", "spacing_mm", "clip_outliers")


@dataclass(frozen=True)
class Fold:
    network: nn.Module
    metadata: ModelMetadata


def model_folder(bundle_root: str | Path, ckpt_dir: str | Path | None) -> Path:
    return Path(ckpt_dir) if ckpt_dir else Path(bundle_root, "models")


class ModelFolder:
    """`channels` narrows the contrasts to read, for a model that takes each alone."""

    def __init__(
        self,
        bundle_root: str | Path,
        ckpt_dir: str | Path | None = None,
        channels: str | Sequence[str] | None = None,
    ) -> None:
        names = channels.split(",") if isinstance(channels, str) else channels or ()  # MONAI Label types no setting
        self.asked_channels = [contrast_name(name.strip()) for name in names]
        self.bundle_root, self.ckpt_dir = bundle_root, ckpt_dir
        self.path = model_folder(bundle_root, ckpt_dir)
        self._read: tuple[object, ModelMetadata] | None = None
        self._built: tuple[Architecture, nn.Module] | None = None
        self._folds: list[Fold] = []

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
            raise Refusal(
                f"{self.path / MODEL_FILE}: there is no model. Name a trained one with --ckpt_dir, or train one: "
                f"python -m monai.bundle run --config_file {Path(self.bundle_root, 'configs', 'train.yaml')} "
                "[--dataset_dir DATA]"
            )
        return below

    @property
    def metadata(self) -> ModelMetadata:
        """Read again whenever a file changes, as it does under a running MONAI Label server."""
        files = self.files
        stamp = [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in files]
        if self._read is None or (self._read[0] != stamp and not self._folds):
            each = [read_metadata(file) for file in files]
            if self.path not in (files[0], files[0].parent):
                _require_folds(self.path, files, each)
            if self._read:
                _require_same_kind(files[0], self._read[1], each[0])
            self._read = stamp, _merged(each)
        return self._read[1]

    @property
    def channels(self) -> list[str]:
        """The contrasts to read: the model's, or the one that was asked for."""
        metadata, asked = self.metadata, self.asked_channels
        if not asked or set(asked) == set(metadata.channels):
            return metadata.channels
        is_one_of_them = len(asked) == 1 and asked[0] in metadata.channels
        if is_one_of_them and metadata.takes_single_contrasts:
            return asked
        advice = "; one trained with --single_contrasts true takes each alone too" if is_one_of_them else ""
        raise Refusal(f"--channels is {','.join(asked)}, but the model takes {','.join(metadata.channels)}{advice}")

    @property
    def is_narrowed(self) -> bool:
        return self.channels != self.metadata.channels

    @property
    def checksum(self) -> str:
        return checksum(self.files)

    def current_metadata(self) -> ModelMetadata:
        """For parts that are built once and must follow a model that is trained further meanwhile."""
        return self.metadata

    def calibration_of(self, network: nn.Module) -> Mapping[str, Any]:
        own = (fold.metadata for fold in self._folds if fold.network is network)
        return (next(own, None) or self.metadata).calibration

    def build(self, architecture: Architecture) -> nn.Module:
        """The trained network. A bundle without weights gives an untrained one, for the model zoo's shape checks."""
        if not self.ckpt_dir and not (self.path / MODEL_FILE).exists():
            return architecture()
        self.current_metadata()
        network = load_network(architecture, self.files[0])
        self._built = self._built or (architecture, network)
        return network

    def fill(self, network: nn.Module) -> nn.Module:
        """The user's own network, with the weights if there are any."""
        if (self.path / MODEL_FILE).exists():
            self.current_metadata()
            load_into(network, self.path / MODEL_FILE)
        return network

    def load_folds(self, network: nn.Module, device: str) -> list[Fold]:
        """A trained network for each file: the one that `build` gave, or the user's own with the weights put in."""
        self.current_metadata()
        first, *others = self.files
        if self._built and network is self._built[1]:
            networks = [network, *(load_network(self._built[0], file) for file in others)]
        else:
            networks = [load_into(network, first), *(load_into(copy.deepcopy(network), file) for file in others)]
        pairs = zip(networks, self.files, strict=True)
        self._folds = [Fold(trained.to(device), read_metadata(file)) for trained, file in pairs]
        return self._folds


def network_of(folds: Sequence[Fold]) -> nn.Module:
    return folds[0].network if len(folds) == 1 else Ensemble([fold.network for fold in folds]).eval()


def folds_for(folds: Sequence[Fold], digests: Sequence[str]) -> tuple[list[Fold], str]:
    """The folds that may segment a scan, and its split. A fold's own validation cases go to that fold alone."""
    seen = [next(filter(None, map(fold.metadata.seen.get, digests)), "test") for fold in folds]
    if "train" not in seen:
        return list(folds), "val" if "val" in seen else "test"
    held_out = [fold for fold, split in zip(folds, seen, strict=True) if split != "train"]
    return (held_out, "val") if held_out else (list(folds), "train")


def _require_same_kind(file: Path, before: ModelMetadata, now: ModelMetadata) -> None:
    for name in FIXED_ONCE_READ:
        if str(getattr(before, name)) != str(getattr(now, name)):
            raise Refusal(f"{file}: was replaced by a model with other {name}; restart the program that runs it")


def _require_folds(folder: Path, files: list[Path], each: list[ModelMetadata]) -> None:
    def pipeline(metadata: ModelMetadata) -> tuple[Any, ...]:
        inputs = metadata.channels, metadata.spacing_mm, metadata.clip_outliers, metadata.added_transforms
        return inputs, list(metadata.classes.items()), metadata.scores_background, bool(metadata.stripping)

    for file, other in zip(files, each, strict=True):
        if other.fold is None:
            raise Refusal(f"{folder}: holds no {MODEL_FILE}, and {file} is no fold; did you mean {file.parent}?")
        if pipeline(other) != pipeline(each[0]):
            raise Refusal(f"{files[0]} and {file} differ in channels, classes or preprocessing, and cannot be averaged")


def _merged(each: list[ModelMetadata]) -> ModelMetadata:
    fingerprints = [fingerprint for metadata in each for fingerprint in metadata.fingerprints]
    one_sided = sorted({name for metadata in each for name in metadata.one_sided})
    merged = replace(each[0], fingerprints=fingerprints, one_sided=one_sided)
    return merged.with_calibration(single_contrasts=all(metadata.takes_single_contrasts for metadata in each))
