"""What a file's name says: its format, its case and its part in that case."""

import re
from collections.abc import Sequence
from pathlib import Path

NIBABEL_ENDINGS = (".nii.gz", ".nii", ".hdr.gz", ".img.gz", ".hdr", ".img", ".mgz", ".mgh")
ITK_ENDINGS = (".nrrd", ".nhdr", ".mha", ".mhd")
RECORDS_FOLDER, OUTDATED_FOLDER = ".neurobundles", "outdated"

UNNAMED = "image"  # the channel of a scan whose name tells no contrast
CONTRASTS = {"t1": "T1", "t1w": "T1", "t2": "T2", "t2w": "T2", "flair": "FLAIR", "pd": "PD", "pdw": "PD"}
ANNOTATIONS = {
    **dict.fromkeys(("label", "labels", "seg", "dseg"), "label"),
    **dict.fromkeys(("mask", "brainmask"), "mask"),
    **dict.fromkeys(("prob", "probseg"), "probabilities"),
    "l": "left",
    "r": "right",
}


def ending_of(path: Path) -> str:
    """The lower-case ending of a volume file, or "" for any other file."""
    name = path.name.lower()
    return next((ending for ending in NIBABEL_ENDINGS + ITK_ENDINGS if name.endswith(ending)), "")


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(ending_of(path))]


def contrast_name(text: str) -> str:
    """One spelling for `t1`, `T1` and `T1w`; other names stay as they are."""
    return CONTRASTS.get(text.lower(), text)


def split_role(stem: str, channels: Sequence[str] = ()) -> tuple[str, str]:
    """Split `subject-1-T2` into (`subject-1`, `T2`). The id is "" when the name is only a role."""
    roles = {channel.lower(): channel for channel in channels} | CONTRASTS | ANNOTATIONS
    case, _, last = stem.rpartition("-" if stem.rfind("-") > stem.rfind("_") else "_")
    if last.lower() in roles:
        return case, roles[last.lower()]
    return stem, UNNAMED


def subject_of(case: str) -> str:
    """The person behind a BIDS or ADNI case id, so that repeated scans stay on one side of a split."""
    found = re.search(r"(?<![^_])sub-[A-Za-z0-9]+(?=_|$)|\d{3}_S_\d{4}", case)
    return found.group() if found else case


def natural_order(text: str) -> list[int | str]:
    """A sort key that puts `subject-2` before `subject-10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]


def is_dicom(path: Path) -> bool:
    if ending_of(path) or path.name.startswith(".") or path.name == "DICOMDIR" or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def files_behind(path: Path) -> list[Path]:
    """Every file whose content can change the volume at `path`."""
    if path.is_dir():
        return sorted(file for file in path.iterdir() if is_dicom(file))
    if ending_of(path) in (".nii.gz", ".nii", ".mgz", ".mgh", ".nrrd", ".mha"):
        return [path]
    files = {path.with_name(stem_of(path) + ending) for ending in (".hdr", ".img", ".hdr.gz", ".img.gz", ".mat")}
    files |= {file.with_suffix(file.suffix.upper()) for file in files}
    if ending_of(path) in (".nhdr", ".mhd"):
        named = re.findall(r"(?im)^(?:data ?file:|ElementDataFile *=) *(.+?)\s*$", path.read_text("utf-8", "replace"))
        files = {path.parent / name for name in named}
    return sorted(file for file in files | {path} if file.is_file())
