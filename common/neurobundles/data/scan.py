"""Reading a case's contrasts and its brain mask."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from .case import Case
from .errors import Refusal
from .geometry import format_numbers
from .names import UNNAMED
from .reading import Volume, read_volume

Reader = Callable[[Path, Volume | None], Volume]


@dataclass(frozen=True)
class Scan:
    """A case's contrasts, each shaped (R, A, S), and what the readers had to say about its files."""

    reference: Volume
    channels: list[np.ndarray]
    mask: np.ndarray | None
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    label: np.ndarray | None = None  # the label file's values, if they have been read already
    contrasts: tuple[str, ...] = ()  # the names of `channels`, and then of `partners`
    partners: tuple[Volume, ...] = ()  # all but the first, if their grids differ or the case has `any_contrasts`


def read_scan(case: Case, channels: Sequence[str], read: Reader = read_volume) -> Scan:
    first, *others = case.files_for(channels)
    reference = read(first, None)
    volumes = [reference, *(read(path, None) for path in others)]
    channels = _contrasts_of(case, reference, channels)
    arrays = [volume.single() for volume in volumes] if others else _unstacked(case, reference, channels)
    sources = volumes[:] if others else [reference] * len(arrays)
    _require_content(arrays, [source.path for source in sources], channels)
    mask = None
    if case.mask:
        volumes.append(read(case.mask, reference))
        mask = _as_mask(volumes[-1])

    def named(text: str, volume: Volume) -> str:
        return f"{volume.path.name}: {text}" if len(volumes) > 1 else text

    warnings = tuple(named(text, volume) for volume in volumes for text in volume.warnings)
    notes = tuple(named(text, volume) for volume in volumes for text in volume.notes)
    scan = Scan(reference, arrays, mask, warnings, notes, contrasts=tuple(channels))
    if not case.any_contrasts and all(source.grid.matches(reference.grid) for source in sources):
        return scan
    partners = [replace(source, voxels=array[..., None]) for source, array in zip(sources, arrays, strict=True)]
    return replace(scan, channels=arrays[:1], partners=tuple(partners[1:]))


def _contrasts_of(case: Case, reference: Volume, channels: Sequence[str]) -> list[str]:
    contrasts, count = case.contrasts_among(channels), reference.voxels.shape[3]
    if not case.any_contrasts or contrasts != [UNNAMED]:
        return contrasts
    stacked = [channel for channel in channels if channel in case.stacked and len(case.stacked) == count]
    return stacked or (contrasts if count == 1 else list(channels))


def _require_content(arrays: Sequence[np.ndarray], paths: Sequence[Path], channels: Sequence[str]) -> None:
    seen: dict[int, Path] = {}
    for array, path in zip(arrays, paths, strict=True):
        if array.min() == array.max():
            raise Refusal(f"{path}: every voxel is {array.flat[0]:g}")
        sample = zlib.crc32(array[::2, ::2, ::2].astype(np.float32).tobytes())
        if sample in seen:
            raise Refusal(f"{seen[sample]} and {path} hold the same image, but must be {' and '.join(channels)}")
        seen[sample] = path


def _unstacked(case: Case, volume: Volume, channels: Sequence[str]) -> list[np.ndarray]:
    count = volume.voxels.shape[3]
    if len(case.stacked) == count and set(channels) <= set(case.stacked):
        return [volume.voxels[..., case.stacked.index(channel)] for channel in channels]
    if count == len(channels):
        return [volume.voxels[..., index] for index in range(count)]
    needed = f"needed: {', '.join(channels)}"
    if count == 1:
        raise Refusal(f"{volume.path}: case {case.id} has no {' or '.join(channels[1:])} ({needed})")
    shape = format_numbers((*volume.grid.shape, count))
    raise Refusal(f"{volume.path}: has shape {shape}, a series of {count} volumes ({needed})")


def _as_mask(volume: Volume) -> np.ndarray:
    values = volume.single()
    mask = values > (0.5 if values.max() <= 1 else 0)  # a mask of probabilities is cut at a half
    if not mask.any():
        raise Refusal(f"{volume.path}: the brain mask is empty")
    return np.asarray(mask)
