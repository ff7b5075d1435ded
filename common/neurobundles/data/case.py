"""A case: the files of one scanning session, and reading its contrasts together."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .errors import Refusal
from .geometry import by
from .names import UNNAMED
from .reading import Volume, read_volume


@dataclass(frozen=True)
class Case:
    id: str
    images: Mapping[str, Path]  # by contrast
    labels: Mapping[str, Path] = field(default_factory=dict)  # "label", or "left" and "right"
    mask: Path | None = None
    stacked: tuple[str, ...] = ()  # the contrasts along a 4D file's last axis, where the data set names them
    class_names: Mapping[int, str] = field(default_factory=dict)  # where the data set names them
    bids_folder: Path | None = None  # such as sub-01/anat
    fault: str = ""  # why the case cannot be used, found while listing

    @property
    def path(self) -> Path:
        """The file to name in messages."""
        return next(iter(self.files))

    @property
    def files(self) -> list[Path]:
        return [*self.images.values(), *self.labels.values(), *([self.mask] if self.mask else [])]

    def files_for(self, channels: Sequence[str]) -> list[Path]:
        """One file per channel, or one file that must hold them all."""
        if self.fault:
            raise Refusal(self.fault)
        if not self.images:
            raise Refusal(f"{self.path}: there is no scan with its case id, {self.id}")
        images = dict(self.images)
        missing = [channel for channel in channels if channel not in images]
        if list(images) == [UNNAMED]:
            return [images[UNNAMED]]
        if missing == [UNNAMED] and (len(images) == 1 or "T1" in images):
            images[UNNAMED] = images.get("T1", self.path)
        elif len(missing) == 1 and UNNAMED in images:
            images[missing[0]] = images[UNNAMED]
        elif missing and list(images) == [f"{number:04}" for number in range(len(channels))]:
            return list(images.values())  # nnU-Net's numbered files, away from their dataset.json
        elif missing:
            raise Refusal(f"{self.path}: case {self.id} has no {' or '.join(missing)} (needed: {', '.join(channels)})")
        return [images[channel] for channel in channels]


@dataclass(frozen=True)
class Scan:
    """A case's contrasts on one grid, each shaped (R, A, S)."""

    reference: Volume
    channels: list[np.ndarray]
    mask: np.ndarray | None


def read_scan(case: Case, channels: Sequence[str]) -> Scan:
    first, *others = case.files_for(channels)
    reference = read_volume(first)
    if others:
        arrays = [reference.single(), *(read_volume(path, like=reference).single() for path in others)]
    else:
        arrays = _unstacked(case, reference, channels)
    seen: dict[int, Path] = {}
    for array, path in zip(arrays, [first, *others] if others else [first] * len(arrays), strict=True):
        if array.min() == array.max():
            raise Refusal(f"{path}: every voxel is {array.flat[0]:g}")
        if (sample := zlib.crc32(array[::2, ::2, ::2].astype(np.float32).tobytes())) in seen:
            raise Refusal(f"{seen[sample]} and {path} hold the same image, but must be {' and '.join(channels)}")
        seen[sample] = path
    return Scan(reference, arrays, _read_mask(case.mask, reference) if case.mask else None)


def _unstacked(case: Case, volume: Volume, channels: Sequence[str]) -> list[np.ndarray]:
    count = volume.voxels.shape[3]
    if len(case.stacked) == count and set(channels) <= set(case.stacked):
        return [volume.voxels[..., case.stacked.index(channel)] for channel in channels]
    if count == len(channels):
        return [volume.voxels[..., index] for index in range(count)]
    needed = f"needed: {', '.join(channels)}"
    if count == 1:
        raise Refusal(f"{volume.path}: case {case.id} has no {' or '.join(channels[1:])} ({needed})")
    raise Refusal(f"{volume.path}: has shape {by((*volume.grid.shape, count))}, a series of {count} volumes ({needed})")


def _read_mask(path: Path, reference: Volume) -> np.ndarray:
    values = read_volume(path, like=reference).single()
    mask = values > (0.5 if values.max() <= 1 else 0)  # a mask of probabilities is cut at a half
    if not mask.any():
        raise Refusal(f"{path}: the brain mask is empty")
    return np.asarray(mask)
