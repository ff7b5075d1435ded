"""What a file's name says: its format, its case and its part in that case."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from .dicom_series import is_dicom, series_of
from .generic_names import VISIT, is_generic, names_a_kind_of_scan

NIBABEL_SUFFIXES = (".nii.gz", ".nii", ".hdr.gz", ".img.gz", ".hdr", ".img", ".mgz", ".mgh")
ITK_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")
RECORDS_FOLDER, OUTDATED_FOLDER = ".neurobundles", "outdated"
STRIPPED_RESULT = re.compile(r"(?:_s|S)tripped_(?!d?seg\.|prob)([^\W_]+?)w?(\.nii\.gz|\.json)$")  # its role and suffix

UNNAMED = "image"  # the channel of a scan whose name tells no contrast
CONTRASTS = {"t1": "T1", "t1w": "T1", "t2": "T2", "t2w": "T2", "flair": "FLAIR", "pd": "PD", "pdw": "PD"}
ANNOTATIONS = {
    **dict.fromkeys(("label", "labels", "seg", "dseg", "aseg"), "label"),
    **dict.fromkeys(("mask", "brainmask"), "mask"),
    **dict.fromkeys(("prob", "probseg"), "probabilities"),
    "l": "left",
    "r": "right",
}
# Words in a mask's name that say that it is not of the brain, or not in the scan's space.
NOT_THE_BRAIN = re.compile(r"(?i)lesion|tumou?r|deface|hippocamp|(?<![a-z])(wmh?|gm|csf|roi|face|head|mni)(?![a-z])")


def suffix_of(path: Path) -> str:
    """The lower-case suffix of a volume file, or "" for any other file."""
    name = path.name.lower()
    return next((suffix for suffix in NIBABEL_SUFFIXES + ITK_SUFFIXES if name.endswith(suffix)), "")


def stem_of(path: Path) -> str:
    return path.name[: len(path.name) - len(suffix_of(path))]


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
    """The person behind a case id, so that repeated scans stay on one side of a split."""
    if found := re.search(r"(?<![^_])sub-[A-Za-z0-9+]+(?=_|$)|\d{3}_S_\d{4}", case):
        return found.group()
    name = case
    if series := re.fullmatch(r"(.+)_series-(\w+?)(_(echo|part)-\d+)?", case):
        name = _before_series_folder(series[1], series[2])
    parts = re.sub(rf"(?i)(?<![^_])({VISIT})(_|$)", "", name).rstrip("_").split("_")
    while parts and is_generic(parts[-1]):
        parts.pop()
    return "_".join(parts) or case


def _before_series_folder(name: str, number: str) -> str:
    """`P001` from `P001_5_t1_fast`: a series' folder starts with its number or with a kind of scan."""
    parts = [part for part in name.split("_") if not re.fullmatch(r"(?i)dicoms?|dcm", part)]
    for index, (before, part) in enumerate(pairwise(parts), start=1):
        may_number_the_subject = index == len(parts) - 1 and before.isalpha() and not is_generic(before)  # ADHD_005
        if names_a_kind_of_scan(part) or (part.lstrip("0") == number and not may_number_the_subject):
            return "_".join(parts[:index])
    return "_".join(parts)


def printable(text: str) -> str:
    """`text` as any table can hold it. Bytes of a name that are not UTF-8 are read as Windows-1252 or shown as %81."""
    return text if text.isprintable() else "".join(map(_printable_character, text))


def _printable_character(character: str) -> str:
    if "\udc80" <= character <= "\udcff":  # how Python holds such a byte
        byte = ord(character) - 0xDC00
        letter = bytes([byte]).decode("cp1252", "ignore")
        return letter if letter and letter.isprintable() else f"%{byte:02X}"
    return f"%{ord(character):02X}" if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") else character


def natural_order(text: str) -> list[int | str]:
    """A sort key that puts `subject-2` before `subject-10`."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", text))]


def is_dicom_file(path: Path) -> bool:
    return not suffix_of(path) and is_dicom(path)


def files_behind(path: Path) -> list[Path]:
    """Every file whose content can change the volume at `path`."""
    if path.is_dir():
        return sorted(file for file in path.iterdir() if is_dicom_file(file))
    if is_dicom_file(path):
        return list(series_of(path).files)
    if suffix_of(path) in (".nii.gz", ".nii", ".mgz", ".mgh", ".nrrd", ".mha"):
        return [path]
    files = {path.with_name(stem_of(path) + suffix) for suffix in (".hdr", ".img", ".hdr.gz", ".img.gz", ".mat")}
    files |= {file.with_suffix(file.suffix.upper()) for file in files}
    if suffix_of(path) in (".nhdr", ".mhd"):
        named = re.findall(r"(?im)^(?:data ?file:|ElementDataFile *=) *(.+?)\s*$", path.read_text("utf-8", "replace"))
        files = {path.parent / name for name in named}
    return sorted(file for file in files | {path} if file.is_file())
