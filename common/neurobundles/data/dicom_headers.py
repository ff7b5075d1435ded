"""What a DICOM header says about each of its frames, alike for classic and enhanced multi-frame files."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.filereader import read_partial
from pydicom.uid import DeflatedExplicitVRLittleEndian

from .library_messages import messages_of

SAME_DIRECTION = 1e-3  # scanners round direction cosines to a few digits
SAME_SLICE_MM = 0.01
SERIES_NUMBER_TAG = 0x00200011

# Where an enhanced file keeps what a classic one has at its top level (PS3.3 C.7.6.16 and C.8.13.5).
FUNCTIONAL_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    "PixelSpacing": "PixelMeasuresSequence",
    "SpacingBetweenSlices": "PixelMeasuresSequence",
    "RescaleSlope": "PixelValueTransformationSequence",
    "RescaleIntercept": "PixelValueTransformationSequence",
    "InStackPositionNumber": "FrameContentSequence",
    "FrameType": "MRImageFrameTypeSequence",
    "ComplexImageComponent": "MRImageFrameTypeSequence",
    "AcquisitionContrast": "MRImageFrameTypeSequence",
    "EffectiveEchoTime": "MREchoSequence",
    "RepetitionTime": "MRTimingAndRelatedParametersSequence",
    "FlipAngle": "MRTimingAndRelatedParametersSequence",
    "InversionTimes": "MRModifierSequence",
    "DiffusionBValue": "MRDiffusionSequence",
}
# Classic files name the component in the later values of their image type.
COMPONENTS = {
    **dict.fromkeys(("P", "PHASE", "PHASE MAP"), "phase"),
    **dict.fromkeys(("R", "REAL"), "real"),
    **dict.fromkeys(("I", "IMAGINARY"), "imaginary"),
}
GE_COMPONENTS = {1: "phase", 2: "real", 3: "imaginary"}  # GE says it only in a private tag


@dataclass(frozen=True, slots=True)
class Acquisition:
    """How a frame was acquired. Times are in ms, and 0 where the header has none."""

    image_type: tuple[str, ...] = ()
    component: str = "magnitude"  # or phase, real or imaginary
    stated_contrast: str = ""
    techniques: frozenset[str] = frozenset()  # Scanning Sequence's terms: SE, GR, IR and EP
    repetition_time: float = 0
    echo_time: float = 0
    echo_number: int = 0
    inversion_time: float = 0
    flip_angle: float = 0
    b_value: float = 0


@dataclass(frozen=True, slots=True)
class Frame:
    """One slice. Positions and directions are DICOM's, in LPS mm, and empty where the header has none."""

    position: tuple[float, ...]
    orientation: tuple[float, ...]
    pixel_spacing: tuple[float, ...]  # between rows, then between columns
    slice_spacing: float
    stack_position: int
    slope: float
    intercept: float
    acquisition: Acquisition

    @property
    def is_placed(self) -> bool:
        return len(self.position) == 3 and len(self.orientation) == 6

    @property
    def normal(self) -> np.ndarray:
        return np.cross(self.orientation[:3], self.orientation[3:])

    def is_parallel_to(self, other: "Frame") -> bool:
        if len(self.orientation) != len(other.orientation):
            return False
        return all(abs(a - b) <= SAME_DIRECTION for a, b in zip(self.orientation, other.orientation, strict=True))


@dataclass(frozen=True, slots=True)
class Header:
    """One file. It has no frames if it is no image, or if `error` says why it cannot be read."""

    path: Path
    series_uid: str = ""
    series_number: int | None = None
    description: str = ""
    modality: str = ""
    photometric: str = "MONOCHROME2"
    shape: tuple[int, int] = (0, 0)  # rows and columns
    stored_type: str = "uint16"
    is_lossy: bool = False
    images_in_acquisition: int = 0
    files_in_concatenation: int = 0
    frames: tuple[Frame, ...] = ()
    error: str = ""


def is_dicom(path: Path) -> bool:
    """Whether `path` is a DICOM file by its content. Hidden files and a medium's index are not."""
    if path.name.startswith(".") or path.name.upper() == "DICOMDIR" or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError:
        return path.suffix.lower() in (".dcm", ".ima")  # so that its series is refused, and not read without it
    has_no_preamble = start[:2] in (b"\x02\x00", b"\x08\x00") and b"1.2.840.10008." in start
    return start[128:132] == b"DICM" or has_no_preamble


def read_header(path: Path) -> Header:
    # pydicom warns of every value that bends the standard, as anonymised names and UIDs often do.
    with messages_of("pydicom"):
        try:
            with path.open("rb") as file:
                dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True)
                has_pixels = bool(file.read(1))  # pydicom takes any end of the file for the end of the header
            return _header(path, dataset, has_pixels)
        except MemoryError:
            raise
        except PermissionError as error:
            return Header(path, error=f"cannot be read: {error.strerror}")
        except Exception as error:  # pydicom raises a dozen types for a damaged header
            cause = " ".join(str(error).split())[:200]
            return replace(_identity_alone(path), error=f"has a header that is cut short or damaged: {cause}")


def heights_of(frames: Sequence[Frame]) -> np.ndarray:
    """How far each of some parallel frames lies along their normal, in mm."""
    return np.array([frame.position for frame in frames]) @ frames[0].normal


def count_slices(frames: Sequence[Frame]) -> int:
    """At how many different places some parallel frames lie."""
    return 1 + int(np.count_nonzero(np.diff(np.sort(heights_of(frames))) > SAME_SLICE_MM))


def _identity(path: Path, dataset: Any) -> Header:
    number = _values(dataset, "SeriesNumber")
    return Header(
        path,
        series_uid=str(dataset.get("SeriesInstanceUID") or ""),
        series_number=int(number[0]) if number else None,
        description=str(dataset.get("SeriesDescription") or dataset.get("ProtocolName") or "").strip(),
        modality=str(dataset.get("Modality") or ""),
    )


def _identity_alone(path: Path) -> Header:
    """Which series a damaged file belongs to, if the damage comes after that."""
    try:
        with path.open("rb") as file:
            return _identity(path, read_partial(file, lambda tag, *_: tag > SERIES_NUMBER_TAG, force=True))
    except Exception:
        return Header(path)


def _header(path: Path, dataset: Any, has_pixels: bool) -> Header:
    identity = _identity(path, dataset)
    if dataset.file_meta.get("TransferSyntaxUID") == DeflatedExplicitVRLittleEndian:  # which is read whole
        has_pixels = "Rows" in dataset
    if not has_pixels:
        kind = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
        is_other_object = identity.series_uid and kind and "Image Storage" not in kind.name
        return identity if is_other_object else replace(identity, error="is cut short: it has no pixel data")
    if "Rows" not in dataset:
        return identity
    frames, error = _frames(dataset)
    return replace(
        identity,
        photometric=str(dataset.get("PhotometricInterpretation") or "MONOCHROME2"),
        shape=(int(dataset.Rows), int(dataset.Columns)),
        stored_type=_stored_type(dataset),
        is_lossy=dataset.get("LossyImageCompression") == "01",
        images_in_acquisition=int(dataset.get("ImagesInAcquisition") or 0),
        files_in_concatenation=int(dataset.get("InConcatenationTotalNumber") or 0),
        frames=frames,
        error=error,
    )


def _stored_type(dataset: Any) -> str:
    bits = 32 if int(dataset.get("BitsAllocated") or 16) > 16 else 16
    return f"int{bits}" if dataset.get("PixelRepresentation") else f"uint{bits}"


def _frames(dataset: Any) -> tuple[tuple[Frame, ...], str]:
    count = int(dataset.get("NumberOfFrames") or 1)
    shared = _grouped_values((dataset.get("SharedFunctionalGroupsSequence") or [{}])[0])
    common = {keyword: _values(dataset, keyword) for keyword in FUNCTIONAL_GROUPS} | shared
    groups = dataset.get("PerFrameFunctionalGroupsSequence")
    if not groups:
        if count > 1:  # one position cannot place several frames
            common["ImagePositionPatient"] = ()
        return (_frame(dataset, common),) * min(count, 1 << 16), ""
    if len(groups) != count:
        return (), f"has frames missing: it counts {count} and describes {len(groups)}"
    return tuple(_frame(dataset, common | _grouped_values(group)) for group in groups), ""


def _values(dataset: Any, keyword: str) -> tuple[Any, ...]:
    """An element's values, however many it has."""
    value = dataset.get(keyword)
    if value is None or value == "":
        return ()
    return tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else (value,)


def _grouped_values(groups: Any) -> dict[str, tuple[Any, ...]]:
    found = {}
    for keyword, group in FUNCTIONAL_GROUPS.items():
        if (items := groups.get(group)) and (values := _values(items[0], keyword)):
            found[keyword] = values
    return found


def _first(values: tuple[Any, ...]) -> float:
    return float(values[0]) if values else 0.0


def _frame(dataset: Any, values: dict[str, tuple[Any, ...]]) -> Frame:
    return Frame(
        position=tuple(map(float, values["ImagePositionPatient"])),
        orientation=tuple(map(float, values["ImageOrientationPatient"])),
        pixel_spacing=tuple(map(float, values["PixelSpacing"])),
        slice_spacing=abs(_first(values["SpacingBetweenSlices"])),
        stack_position=int(_first(values["InStackPositionNumber"])),
        slope=_first(values["RescaleSlope"]) or 1.0,
        intercept=_first(values["RescaleIntercept"]),
        acquisition=_acquisition(dataset, values),
    )


def _acquisition(dataset: Any, values: dict[str, tuple[Any, ...]]) -> Acquisition:
    image_type = tuple(str(term).strip().upper() for term in values["FrameType"] or _values(dataset, "ImageType"))
    return Acquisition(
        image_type=image_type,
        component=_component(dataset, (*values["ComplexImageComponent"], *image_type[2:])),
        stated_contrast="".join(values["AcquisitionContrast"]),
        techniques=_techniques(dataset),
        repetition_time=_first(values["RepetitionTime"]),
        echo_time=_first(values["EffectiveEchoTime"] or _values(dataset, "EchoTime")),
        echo_number=int(_first(_values(dataset, "EchoNumbers"))),
        inversion_time=_first(values["InversionTimes"] or _values(dataset, "InversionTime")),
        flip_angle=_first(values["FlipAngle"]),
        b_value=_first(values["DiffusionBValue"]),
    )


def _component(dataset: Any, terms: tuple[str, ...]) -> str:
    for term in terms:
        if term in COMPONENTS:
            return COMPONENTS[term]
    if (0x0043, 0x102F) in dataset and str(dataset.get("Manufacturer")).upper().startswith("GE"):
        code = dataset[0x0043, 0x102F].value
        if isinstance(code, int):
            return GE_COMPONENTS.get(code, "magnitude")
    return "magnitude"


def _techniques(dataset: Any) -> frozenset[str]:
    terms = set(_values(dataset, "ScanningSequence"))
    if echo := {"SPIN": "SE", "GRADIENT": "GR"}.get(dataset.get("EchoPulseSequence")):
        terms.add(echo)
    if dataset.get("EchoPlanarPulseSequence") == "YES":
        terms.add("EP")
    return frozenset(terms)
