"""Stacking the frames of a DICOM series by their positions, each with its own slope and intercept."""

from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec

from .dicom_headers import Frame, Header, count_slices, heights_of
from .dicom_pixels import stored_frames
from .dicom_series import header_of, identical_files, magnitude_frames, series_of
from .errors import Refusal
from .geometry import LPS_TO_RAS, Grid, Stored, check_shape, format_numbers
from .read_failures import refusing_failures

MAX_MISPLACEMENT = 0.1  # of the distance between slices; positions are rounded, sometimes to 0.1 mm
MAX_TILT_DEGREES = 0.5


def read_dicom(path: Path) -> Stored:
    """The series of a folder that holds one, or of any file in it."""
    series = series_of(path)
    headers = [copies[0] for copies in identical_files(map(header_of, series.files))]
    for header in headers:
        if header.error:
            raise Refusal(f"{header.path}: {header.error}")
    frames = magnitude_frames(headers)
    if not frames:
        raise Refusal(f"{path}: is {series.unusable}")
    _check_alike(path, headers, frames)
    heights = heights_of(frames)
    if len(headers) > 1 or (np.diff(heights) > 0).any():  # one file in either order keeps it, and so will its mask
        frames = [frames[index] for index in np.argsort(heights, kind="stable")]
    _check_one_volume(path, frames)
    shape = check_shape(path, (*headers[0].shape[::-1], len(frames)))
    grid = Grid(shape[:3], LPS_TO_RAS @ _affine(path, frames))

    warnings = _doubts(headers, frames)
    if series.unusable:
        warnings.append(f"by its DICOM header it is no anatomical scan: {series.unusable}")
    notes = []
    if surplus := len(series.files) - len(headers):
        notes.append(f"{surplus} DICOM files are copies of others and were left out")
    if others := sum(len(header.frames) for header in headers) - len(frames):
        notes.append(f"{others} DICOM frames are not of the magnitude and were left out")
    if any(header.is_lossy for header in headers):
        notes.append("its DICOM files were compressed with loss")
    return Stored(_voxels(headers, frames, shape), grid, tuple(warnings), tuple(notes))


def _check_alike(path: Path, headers: list[Header], frames: list[Frame]) -> None:
    first = frames[0]
    if not all(frame.is_placed for frame in frames):
        raise Refusal(f"{path}: its DICOM header does not give each slice's position and orientation")
    if not all(frame.is_parallel_to(first) for frame in frames):
        raise Refusal(f"{path}: its DICOM slices lie in several orientations")
    if not all(len(frame.pixel_spacing) == 2 and min(frame.pixel_spacing) > 0 for frame in frames):
        raise Refusal(f"{path}: its DICOM header gives no voxel size, so no volume can be measured")
    spacings = np.array([frame.pixel_spacing for frame in frames])
    if not np.allclose(spacings, first.pixel_spacing, rtol=1e-3, atol=0):
        sizes = f"{format_numbers(spacings.min(axis=0))} to {format_numbers(spacings.max(axis=0))} mm"
        raise Refusal(f"{path}: its DICOM slices differ in pixel size: {sizes}")
    if len(shapes := {header.shape for header in headers if header.frames}) > 1:
        raise Refusal(f"{path}: its DICOM slices differ in shape: {' and '.join(map(format_numbers, sorted(shapes)))}")


def _check_one_volume(path: Path, frames: list[Frame]) -> None:
    echoes = sorted({frame.acquisition.echo_time for frame in frames})
    is_repeated = count_slices(frames) < len(frames)
    # Within one echo, some scanners record a slightly different time for each slice.
    if len(echoes) > 1 and (is_repeated or echoes[-1] > 1.1 * echoes[0] > 0):
        times = format_numbers(echoes, ", ")
        raise Refusal(f"{path}: holds {len(echoes)} echoes ({times} ms), not one volume; convert one to NIfTI")
    if len(components := {frame.acquisition.component for frame in frames}) > 1:
        raise Refusal(f"{path}: holds {' and '.join(sorted(components))} images, and no magnitude")
    if is_repeated:
        counts = f"{len(frames)} lie at {count_slices(frames)} positions"
        raise Refusal(f"{path}: DICOM slices are repeated, as in a time series: {counts}")


def _affine(path: Path, frames: list[Frame]) -> np.ndarray:
    """From the sorted slices' indices to LPS, if they lie evenly along their normal."""
    first = frames[0]
    directions = np.column_stack([first.orientation[:3], first.orientation[3:], first.normal])
    if not np.allclose(directions.T @ directions, np.eye(3), atol=0.01):
        raise Refusal(
            f"{path}: its DICOM header gives no usable orientation: {format_numbers(first.orientation, ', ')}"
        )
    left, _, right = np.linalg.svd(directions)
    directions = left @ right  # the nearest rotation, since the cosines are rounded

    positions = np.array([frame.position for frame in frames])
    in_plane, heights = np.split((positions - positions[0]) @ directions, [2], axis=1)
    steps = np.diff(heights[:, 0])
    gaps = np.abs(steps)
    share = np.linspace(0, 1, len(frames))[:, None]
    if np.abs(heights - share * heights[-1]).max() > MAX_MISPLACEMENT * gaps.mean():
        raise Refusal(f"{path}: DICOM slices are missing or uneven: {gaps.min():.3g} to {gaps.max():.3g} mm apart")
    if np.linalg.norm(in_plane[-1]) > gaps.sum() * np.tan(np.radians(MAX_TILT_DEGREES)):
        raise Refusal(f"{path}: its DICOM slices are sheared; resample them to a square grid")
    if (shift := np.abs(in_plane - share * in_plane[-1]).max()) > min(first.pixel_spacing) / 2:
        raise Refusal(f"{path}: its DICOM slices are shifted against each other by up to {shift:.3g} mm")
    return from_matvec(directions * [*first.pixel_spacing[::-1], steps.mean()], positions[0])


def _doubts(headers: list[Header], frames: list[Frame]) -> list[str]:
    """Signs of slices that are missing without a gap: at an end, or every other one."""
    doubts = []
    gap, stated = np.ptp(heights_of(frames)) / (len(frames) - 1), frames[0].slice_spacing
    if stated and not np.isclose(gap, stated, rtol=0.02):
        doubts.append(f"slices are {gap:.4g} mm apart by their positions and {stated:.4g} mm by Spacing Between Slices")
    if (last := max(frame.stack_position for frame in frames)) > len(frames):
        doubts.append(f"DICOM slices are missing: there are {len(frames)} of a stack of at least {last}")
    # This count covers all echoes and components, so a whole multiple is no sign.
    elif (acquired := headers[0].images_in_acquisition) > len(frames) and acquired % len(frames):
        doubts.append(f"DICOM slices may be missing: there are {len(frames)}, and the header counts {acquired}")
    if (parts := headers[0].files_in_concatenation) > len(headers):
        doubts.append(f"DICOM frames are missing: there are {len(headers)} of the scan's {parts} files")
    return doubts


def _voxels(headers: list[Header], frames: list[Frame], shape: tuple[int, ...]) -> np.ndarray:
    index_of = {frame: index for index, frame in enumerate(frames)}
    is_rescaled = any((frame.slope, frame.intercept) != (1, 0) for frame in frames)
    dtype = np.float32 if is_rescaled else np.result_type(*{header.stored_type for header in headers})
    voxels = np.empty(shape, dtype, order="F")
    for header in headers:
        with refusing_failures(header.path, "its pixel data is damaged, or compressed in a way that is not supported"):
            for frame, stored in zip(header.frames, stored_frames(header), strict=True):
                if frame in index_of:
                    voxels[:, :, index_of[frame], 0] = stored * frame.slope + frame.intercept if is_rescaled else stored
    return voxels
