"""Writing phantoms as DICOM series, the way scanners export them."""

from io import BytesIO

import numpy as np
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.encaps import encapsulate
from pydicom.uid import EnhancedMRImageStorage, ExplicitVRLittleEndian, JPEG2000Lossless, MRImageStorage, generate_uid

VOXELS = np.arange(1, 211, dtype=np.int16).reshape(5, 6, 7)
AFFINE = from_matvec(np.diag([1.0, 2.0, 3.0]), [-4, 5, 6])

# A classic tag, and the functional group and tag that hold it in an enhanced file.
GROUPED = {
    "ImagePositionPatient": ("PlanePositionSequence", "ImagePositionPatient"),
    "ImageOrientationPatient": ("PlaneOrientationSequence", "ImageOrientationPatient"),
    "PixelSpacing": ("PixelMeasuresSequence", "PixelSpacing"),
    "SpacingBetweenSlices": ("PixelMeasuresSequence", "SpacingBetweenSlices"),
    "RescaleSlope": ("PixelValueTransformationSequence", "RescaleSlope"),
    "RescaleIntercept": ("PixelValueTransformationSequence", "RescaleIntercept"),
    "InStackPositionNumber": ("FrameContentSequence", "InStackPositionNumber"),
    "ImageType": ("MRImageFrameTypeSequence", "FrameType"),
    "EchoTime": ("MREchoSequence", "EffectiveEchoTime"),
    "RepetitionTime": ("MRTimingAndRelatedParametersSequence", "RepetitionTime"),
    "InversionTime": ("MRModifierSequence", "InversionTimes"),
}


def write_dicom(
    folder,
    voxels=VOXELS,
    affine=AFFINE,
    *,
    number=1,
    description="t1",
    enhanced=False,
    slices=None,
    per_slice=None,
    name=None,
    syntax=ExplicitVRLittleEndian,
    **tags,
):
    """Add a series to `folder`, and return the folder. `affine` takes the indices of `voxels` to RAS mm.

    `voxels` are the stored values, which are rounded to 16 bits. `slices` lists the slices along the last axis to
    write, in order, with any gaps or repeats. `tags` are classic DICOM keywords, where None leaves one out, and
    `per_slice` maps keywords to a value for each slice written. Calls with one `number` and `description` add to
    one series; give each its own `name`. Classic files are `{name}_{count}.dcm`, and an enhanced one `{name}.dcm`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    name = name or f"series{number}"
    slices = list(range(voxels.shape[2]) if slices is None else slices)
    stored = np.rint(voxels).astype(np.int16 if voxels.min() < 0 else np.uint16).T[slices]
    series = {
        "Modality": "MR",
        "SeriesInstanceUID": generate_uid(entropy_srcs=[str(folder), str(number), description]),
        "SeriesNumber": number,
        "SeriesDescription": description,
    }
    frames = []
    for count, index in enumerate(slices):
        own = {keyword: values[count] for keyword, values in (per_slice or {}).items()}
        frame = series | {"ImageType": ["ORIGINAL", "PRIMARY", "M", "NONE"]} | _plane(affine, index) | tags | own
        frames.append({keyword: value for keyword, value in frame.items() if value is not None})
    if enhanced:
        _save(folder / f"{name}.dcm", _enhanced(frames), stored, syntax)
    else:
        for count, frame in enumerate(frames):
            dataset = _dataset({"SOPClassUID": MRImageStorage, "InstanceNumber": count + 1} | frame)
            _save(folder / f"{name}_{count}.dcm", dataset, stored[count], syntax)
    return folder


def _plane(affine, index):
    lps = np.diag([-1, -1, 1, 1]) @ affine
    sizes = voxel_sizes(lps)
    return {
        "ImagePositionPatient": apply_affine(lps, [0, 0, index]).round(6).tolist(),
        "ImageOrientationPatient": (lps[:3, :2] / sizes[:2]).T.ravel().round(8).tolist(),
        "PixelSpacing": sizes[[1, 0]].round(6).tolist(),
    }


def _dataset(tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def _enhanced(frames):
    top = {keyword: value for keyword, value in frames[0].items() if keyword not in GROUPED}
    dataset = _dataset({"SOPClassUID": EnhancedMRImageStorage, "NumberOfFrames": len(frames)} | top)
    dataset.ImageType = frames[0].get("ImageType")
    own = [_functional_groups(frame) for frame in frames]
    shared = {group: tags for group, tags in own[0].items() if all(other.get(group) == tags for other in own)}
    dataset.SharedFunctionalGroupsSequence = [_dataset({group: [_dataset(tags)] for group, tags in shared.items()})]
    dataset.PerFrameFunctionalGroupsSequence = [
        _dataset({group: [_dataset(tags)] for group, tags in groups.items() if group not in shared}) for groups in own
    ]
    return dataset


def _functional_groups(frame):
    groups = {}
    for keyword, (group, grouped_keyword) in GROUPED.items():
        if keyword in frame:
            groups.setdefault(group, {})[grouped_keyword] = frame[keyword]
    return groups


def _jpeg2000(frame):
    stream = BytesIO()
    Image.fromarray(np.ascontiguousarray(frame)).save(stream, "JPEG2000", no_jp2=True)
    return stream.getvalue()


def _save(path, dataset, pixels, syntax):
    dataset.SOPInstanceUID = generate_uid()
    dataset.file_meta = FileMetaDataset()
    photometric = dataset.get("PhotometricInterpretation", "MONOCHROME2")
    dataset.set_pixel_data(np.ascontiguousarray(pixels), photometric, 16, generate_instance_uid=False)
    if syntax == JPEG2000Lossless:  # pydicom needs a plug-in to write it
        dataset.PixelData = encapsulate([_jpeg2000(frame) for frame in pixels.reshape(-1, *pixels.shape[-2:])])
        dataset["PixelData"].VR = "OB"
        dataset.file_meta.TransferSyntaxUID = syntax
    elif syntax.is_compressed:
        dataset.compress(syntax)
    else:
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
