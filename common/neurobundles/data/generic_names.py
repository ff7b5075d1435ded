"""Telling the names that studies reuse for everyone, such as `dicoms` or `MPRAGE`, from those of subjects."""

import re

# These name a kind of scan or a format.
SCAN_WORD = (
    r"(3d)?(t1|t2|pd)w?(3d)?|flair|(me)?mp2?rage|(ir)?f?spgr|bravo|tfe|tfl|tse|fse|gre|space|cube"
    r"|anat|anatomy|anatomical|struct|structural|highres|hires|orig|dicoms?|dcm|niftis?|nii"
)
# These say nothing at all, or only qualify a scan word.
FILLER_WORD = (
    r"scans?|images?|img|volumes?|brain|head|mri?|data|raw|rawdata|sourcedata|in|input|export|files|resources"
    r"|series|manual|segmentations?|acq|sag|sagittal|cor|coronal|ax|axial|tra|iso|[23]d|\dmm|nd|repeat"
)
# These tell one visit or series of a subject from another. Scanners write ST000001/SE000005.
VISIT = (
    r"(ses|session|visit|timepoint|tp|run|series|se|st)[-_ ]?\d+|ses-[a-z0-9]+|baseline|follow[-_ ]?up\d*"
    r"|(19|20)\d\d-\d\d-\d\d[-_.\d]*"
)
# A number after one of these is a subject's, and not a channel's.
COUNTED_WORDS = ("sub", "subj", "subject", "patient", "case", "id")


def words_of(name: str) -> list[str]:
    return [word for word in re.split(r"[-_. ()]+", name.lower()) if word]


def names_a_kind_of_scan(name: str) -> bool:
    return any(re.fullmatch(SCAN_WORD, word) for word in words_of(name))


def is_generic(name: str) -> bool:
    """True of `scan` and `T1_MPRAGE_sag`, but not of `scan_7` or `P001_MPRAGE`."""
    words = words_of(re.sub(r"(?<=sag|cor|tra|age|iso)_p[234](?=_|$)", "", name))  # Siemens' acceleration factor
    return all(re.fullmatch(f"{SCAN_WORD}|{FILLER_WORD}", word) for word in words)


def is_series_folder(name: str, description: str = "") -> bool:
    """Whether a folder is named as scanners name a series: in generic words or by its description, and numbers."""
    described = set(words_of(description))
    words = [word for word in words_of(name) if not word.isdecimal()]
    if is_generic(name) or re.fullmatch(r"(?i)(series|se)[-_ ]?\d+", name):
        return True
    is_about_the_scan = names_a_kind_of_scan(name) or not described.isdisjoint(words)
    return is_about_the_scan and is_generic("_".join(word for word in words if word not in described))


def is_visit(name: str) -> bool:
    return bool(re.fullmatch(VISIT, name.lower()))
