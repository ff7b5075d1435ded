"""Sorting the DICOM files of a folder into series of one volume each, from their headers alone."""

import filecmp
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

from .dicom_contrast import contrast_of, why_not_anatomical
from .dicom_headers import Acquisition, Frame, Header, count_slices, heights_of, is_dicom, read_header
from .errors import Refusal

__all__ = ["Series", "header_of", "identical_files", "is_dicom", "magnitude_frames", "series_in", "series_of"]

MAX_LISTED = 12


@dataclass(frozen=True)
class Series:
    """The files of one volume. Echoes, components and orientations under one series number are a `Series` each.

    A scan of the right kind with an error, such as a missing slice, is not `unusable`: reading refuses it, so that
    it fails as a case and is not skipped.
    """

    path: Path  # the folder if that holds nothing else, and otherwise the first file
    files: tuple[Path, ...]
    number: int | None
    description: str
    contrast: str  # T1, T2, FLAIR, PD, or "" if the headers do not tell
    unusable: str  # why it is no anatomical scan, or ""

    def __str__(self) -> str:
        number = "" if self.number is None else f"{self.number} "
        return f"{number}{self.description or 'unnamed'}"


def series_in(folder: Path) -> list[Series]:
    """The series of the files directly in `folder`, by number."""
    headers = _headers_in(folder)
    nameless = [header for header in headers if header.error and not header.series_uid]
    groups = _grouped((header for header in headers if not header.error or header.series_uid), _identity)
    if len(groups) == 1:
        groups[0] += nameless  # it may be one of the slices
    elif nameless:
        groups.append(nameless)
    found = [series for group in groups for series in _split(group)]
    found.sort(key=lambda series: (series.number is None, series.number, series.description, series.path))
    return [replace(found[0], path=folder)] if len(found) == 1 else found


def series_of(path: Path) -> Series:
    """The only series of a folder, or the one that a file belongs to."""
    if path.is_dir():
        return _only_series(path)
    for series in series_in(path.parent):
        if path in series.files:
            header = header_of(path)
            if series.unusable and len(header.frames) > 1:  # such as one volume of a functional run
                return replace(series, path=path, files=(path,))
            return series
    raise Refusal(f"{path}: is not a DICOM file")


def magnitude_frames(headers: Iterable[Header]) -> list[Frame]:
    """The frames that count: a multi-frame file may hold the phase beside the magnitude."""
    frames = [frame for header in headers for frame in header.frames]
    return [frame for frame in frames if frame.acquisition.component == "magnitude"] or frames


def identical_files(headers: Iterable[Header]) -> list[list[Header]]:
    """Each file with its copies: exporting twice to one folder leaves every slice there under two names."""
    groups: list[list[Header]] = []
    for first, *others in _grouped(headers, lambda header: header.frames):
        copies = [other for other in others if first.frames and filecmp.cmp(first.path, other.path, shallow=False)]
        groups += [[first, *copies], *([other] for other in others if other not in copies)]
    return groups


def _only_series(folder: Path) -> Series:
    found = series_in(folder)
    if not found:
        raise Refusal(f"{folder}: holds no DICOM files")
    if len(found) > 1:
        listed = "; ".join(f"{series} ({series.path.name})" for series in found[:MAX_LISTED])
        more = f"; and {len(found) - MAX_LISTED} more" if len(found) > MAX_LISTED else ""
        raise Refusal(f"{folder}: holds {len(found)} DICOM series; name a file of the one to read: {listed}{more}")
    return found[0]


def _headers_in(folder: Path) -> list[Header]:
    try:
        return [header_of(path) for path in sorted(folder.iterdir()) if is_dicom(path)]
    except OSError as error:
        raise Refusal(f"{folder}: cannot be listed: {error.strerror}") from error


def header_of(path: Path) -> Header:
    status = path.stat()
    return _remembered_header(path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


@lru_cache(maxsize=8192)  # a folder is listed again for each of its cases
def _remembered_header(path: Path, version: tuple[int, ...]) -> Header:
    return read_header(path)


def _identity(header: Header) -> Hashable:
    return header.series_uid or (header.series_number, header.description)


def _grouped(headers: Iterable[Header], key: Callable[[Header], Hashable]) -> list[list[Header]]:
    groups = defaultdict(list)
    for header in headers:
        groups[key(header)].append(header)
    return list(groups.values())


def _split(headers: list[Header]) -> list[Series]:
    """The volumes under one series UID. Those that are unusable for the same reason stay together."""
    damaged = [header for header in headers if header.error]
    parts = list(_volumes([header for header in headers if not header.error]))
    if not parts:
        is_nameless = not damaged[0].series_uid
        return [_series(damaged, "a damaged header" if is_nameless else why_not_anatomical(damaged[0], Acquisition()))]
    usable = []
    unusable: dict[str, list[Header]] = defaultdict(list)
    for part in parts:
        if reason := _why_unusable(part):
            unusable[reason] += part
        else:
            usable.append(part)
    found = [_series(part + damaged, suffix=_suffix(part, usable)) for part in usable]
    return found + [_series(part + ([] if usable else damaged), reason) for reason, part in unusable.items()]


def _volumes(headers: list[Header]) -> Iterator[list[Header]]:
    for number in _grouped(headers, lambda header: header.series_number):
        placed = [header for header in number if _is_placed(header)]
        yield from _grouped((header for header in number if not _is_placed(header)), lambda header: bool(header.frames))
        for component in _grouped(placed, lambda header: _first_frame(header).acquisition.component):
            for stack in _parallel_stacks(component):
                yield from _repeats(stack)


def _is_placed(header: Header) -> bool:
    return bool(header.frames) and all(frame.is_placed for frame in header.frames)


def _first_frame(header: Header) -> Frame:
    return magnitude_frames([header])[0]


def _parallel_stacks(headers: list[Header]) -> list[list[Header]]:
    stacks: list[list[Header]] = []
    for header in headers:
        for stack in stacks:
            if _first_frame(header).is_parallel_to(_first_frame(stack[0])):
                stack.append(header)
                break
        else:
            stacks.append([header])
    return stacks


def _repeats(stack: list[Header]) -> list[list[Header]]:
    """Split a stack only where it covers the same place again. Split anywhere else, half a head would pass."""
    if all(len(header.frames) > 1 for header in stack):
        files = identical_files(stack)
        heights = [heights_of(copies[0].frames) for copies in files]
        spans = sorted((height.min(), height.max()) for height in heights)
        is_one_volume = all(end < start for (_, end), (start, _) in pairwise(spans))
        return [stack] if is_one_volume else files
    frames = magnitude_frames(stack)
    if count_slices(frames) == len(frames):
        return [stack]
    return _grouped(stack, _reconstruction)


def _reconstruction(header: Header) -> Hashable:
    acquisition = _first_frame(header).acquisition
    return acquisition.echo_time, acquisition.echo_number, acquisition.inversion_time, acquisition.image_type


def _why_unusable(headers: list[Header]) -> str:
    frames = magnitude_frames(copies[0] for copies in identical_files(headers))
    if not frames:
        return "a report or other data, not an image"
    if reason := why_not_anatomical(headers[0], frames[0].acquisition):
        return reason
    is_anatomical = bool(contrast_of(headers[0].description, frames[0].acquisition))
    if not all(frame.is_placed for frame in frames):
        return "" if is_anatomical and len(frames) > 1 else "a screenshot or other image with no position"
    if not all(frame.is_parallel_to(frames[0]) for frame in frames):
        return "" if is_anatomical else "slices in several orientations"
    if count_slices(frames) == 1:
        return "a single slice"
    if not is_anatomical and len(frames) >= 2 * count_slices(frames):
        return "several echoes or time points"
    return ""


def _suffix(part: list[Header], parts: list[list[Header]]) -> str:
    """What tells a volume from the others with its number and description."""
    if len(parts) == 1:
        return ""
    echoes = [_first_frame(other[0]).acquisition.echo_time for other in parts]
    if len(set(echoes)) == len(parts):
        return f" echo {1 + sorted(echoes).index(echoes[parts.index(part)])}"
    return f" part {1 + parts.index(part)}"


def _series(headers: list[Header], unusable: str = "", suffix: str = "") -> Series:
    first, frames = headers[0], magnitude_frames(headers)
    contrast = "" if unusable else contrast_of(first.description, frames[0].acquisition if frames else Acquisition())
    files = tuple(sorted(header.path for header in headers))
    return Series(first.path, files, first.series_number, (first.description + suffix).strip(), contrast, unusable)
