"""Decoding the frames of one DICOM file to the values that it stores, before any rescaling."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pydicom
from pydicom.uid import RLELossless

from .dicom_headers import Header
from .errors import Refusal
from .itk_loading import open_image, read_voxels
from .library_messages import messages_of


def stored_frames(header: Header) -> Iterator[np.ndarray]:
    """Each frame as (columns, rows), in the file's order."""
    with messages_of("pydicom"):
        dataset = pydicom.dcmread(header.path, force=True)
        _check_pixel_data(header, dataset)
        is_rle = dataset.file_meta.get("TransferSyntaxUID") == RLELossless
        decoded = dataset.pixel_array if is_rle else None  # ITK fails on some valid RLE
    del dataset
    if decoded is not None:
        yield from (frame.T for frame in decoded.reshape(-1, *header.shape))
        return
    io = open_image(header.path, "GDCM")
    voxels = read_voxels(io)
    if voxels.shape != (*header.shape[::-1], len(header.frames)):
        raise Refusal(f"{header.path}: its pixel data has another shape than its header gives")
    # ITK rescales every frame as the first, and cannot be told not to.
    slope, intercept = io.GetRescaleSlope(), io.GetRescaleIntercept()
    for frame in np.moveaxis(voxels, 2, 0):
        yield frame if (slope, intercept) == (1, 0) else np.rint((frame.astype(float) - intercept) / slope)


def _check_pixel_data(header: Header, dataset: Any) -> None:
    """ITK would fill missing frames with zeros, turn a negative over and skip a look-up table."""
    if header.photometric != "MONOCHROME2":
        raise Refusal(f"{header.path}: holds colours or a negative ({header.photometric}), not intensities")
    if "ModalityLUTSequence" in dataset:
        raise Refusal(f"{header.path}: maps its values through a look-up table, which is not supported")
    if "FloatPixelData" in dataset or "DoubleFloatPixelData" in dataset:
        raise Refusal(f"{header.path}: holds floating-point pixels, which are not supported; convert it to NIfTI")
    if "PixelData" not in dataset:
        raise Refusal(f"{header.path}: is cut short: it has no whole pixel data")
    if dataset["PixelData"].is_undefined_length:  # compressed
        return
    rows, columns = header.shape
    held = 8 * len(dataset.PixelData or b"") // (rows * columns * dataset.BitsAllocated)
    if held != len(header.frames):
        error = "is cut short, with frames missing" if held < len(header.frames) else "has frames with no header"
        raise Refusal(f"{header.path}: {error}: it holds {held} whole frames and describes {len(header.frames)}")
