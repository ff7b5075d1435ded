"""Telling from its headers what kind of image a DICOM series is."""

import re

from .dicom_headers import Acquisition, Header

# Descriptions are matched in lower case, with a space for each run of punctuation.
PREFIX = r"(?<![a-z])(?:[se]|\dd|ax|sag|cor|tra)?"  # as in sT1W and 3DT1, but not in test1
NAMED_CONTRASTS = {
    "T1": rf"{PREFIX}t1(?!\d(?!d))|mp ?2?rage|spgr|bravo",
    "T2": rf"{PREFIX}t2(?!\d(?!d))",
    "PD": rf"{PREFIX}pdw?(?![a-z])|proton",
    "FLAIR": r"flair|dark ?fluid|\bda fl\b",
}
STATED_CONTRASTS = {"T1": "T1", "T2": "T2", "PROTON_DENSITY": "PD", "FLUID_ATTENUATED": "FLAIR"}

# Terms of Image Type, Frame Type and Acquisition Contrast (PS3.3 C.8.3.1.1.1, C.8.13.3 and C.8.16.1), and vendors' own.
OTHER_TYPES = {
    "a localiser": {"LOCALIZER"},
    "a screenshot": {"SCREEN SAVE", "SCREENSAVE"},
    "diffusion": {"DIFFUSION", "ADC", "TRACEW", "FA"},
    "perfusion": {"PERFUSION", "ASL"},
    "functional MRI": {"FMRI"},
    "a mosaic": {"MOSAIC"},
    "a field map": {"FIELD_MAP", "B0", "B1"},
    "angiography": {"ANGIO", "TOF", "FLOW_ENCODED", "VELOCITY"},
    "a parameter map": {"T1 MAP", "T1_MAP", "T2 MAP", "T2_MAP", "T2_STAR MAP", "T2_STAR_MAP", "DENSITY MAP"},
    "T2*-weighted": {"T2_STAR", "SWI"},
    "a projection": {"PROJECTION IMAGE", "MIP", "MAX_IP", "MIN_IP", "MNIP"},
    "a reformat of another series": {"MPR", "REFORMATTED"},
    "a subtraction": {"SUB", "SUBTRACTION"},
}
# These hold even beside the name of a contrast, as in "T1 map".
OTHER_NAMES = {
    "a localiser": r"locali[sz]er|scout|survey|\b(3 ?pl(ane)? ?)?loc\b",
    "a screenshot": r"screen ?(save|shot)",
    "a field map": r"field ?map|\bfmap\b|\bb[01] ?map",
    "a parameter map": r"t[12] ?map|mp2rage.* t1 images",
    "one inversion of an MP2RAGE": r"mp2rage.*inv ?[12]",
    "T2*-weighted": r"t2 ?(\*|star)|\b(swi|swan|qsm)\b",
}
# These may be only the study's name, as in "fMRI T1".
OTHER_NAMES_WITHOUT_CONTRAST = {
    "diffusion": r"\b(dwi|dti|dmri|diff|diffusion|adc)\b",
    "perfusion": r"\b(p?c?asl|perf|perfusion)\b",
    "functional MRI": r"fmri|\b(bold|func)\b",
    "echo-planar": r"\b(epi|ep2d)\b",
    "angiography": r"\b(tof|mra|mrv|angio)\b",
    "a calibration scan": r"\b(cal|calibration)\b",
}


def contrast_of(description: str, acquisition: Acquisition) -> str:
    """T1, T2, FLAIR or PD, or "" if the header does not tell."""
    named = _named_contrasts(description)
    if "FLAIR" in named:
        return "T1" if "T1" in named else "FLAIR"  # a "T1 FLAIR" is T1-weighted
    timed = _contrast_by_timing(acquisition)
    claimed = named.pop() if len(named) == 1 else STATED_CONTRASTS.get(acquisition.stated_contrast, "")
    if claimed == "T2" and timed in ("FLAIR", "PD"):  # FLAIR and a dual echo's first are often just called T2
        return timed
    if claimed == "PD" and timed == "T2":
        return timed
    return claimed or timed


def why_not_anatomical(header: Header, acquisition: Acquisition) -> str:
    """A few words for an image that is no anatomical MR scan, and otherwise ""."""
    if header.modality not in ("MR", "OT", ""):
        return f"not MR but {header.modality}"
    terms = {*acquisition.image_type[2:], acquisition.stated_contrast}
    for reason, other_terms in OTHER_TYPES.items():
        if terms & other_terms:
            return reason
    if not header.photometric.startswith("MONOCHROME"):
        return "a colour image"
    names = OTHER_NAMES if _named_contrasts(header.description) else OTHER_NAMES | OTHER_NAMES_WITHOUT_CONTRAST
    for reason, pattern in names.items():
        if re.search(pattern, _words(header.description)):
            return reason
    if acquisition.b_value > 0:
        return "diffusion"
    if "EP" in acquisition.techniques:
        return "echo-planar"
    if acquisition.techniques == {"GR"} and 12 <= acquisition.echo_time <= 50:  # often just called T2
        return "T2*-weighted"
    if acquisition.component != "magnitude":
        return f"the {acquisition.component} image, not the magnitude"
    return ""


def _words(description: str) -> str:
    return re.sub(r"[^a-z0-9*]+", " ", description.lower())


def _named_contrasts(description: str) -> set[str]:
    return {contrast for contrast, pattern in NAMED_CONTRASTS.items() if re.search(pattern, _words(description))}


def _contrast_by_timing(acquisition: Acquisition) -> str:
    """The textbook weightings, with gaps between them where timing alone does not decide."""
    repetition, echo, inversion = acquisition.repetition_time, acquisition.echo_time, acquisition.inversion_time
    if not (repetition and echo):
        return ""
    if inversion >= 1500 and echo >= 60:
        return "FLAIR"
    if inversion > 0:
        return "T1" if 400 <= inversion <= 1400 and echo <= 30 else ""
    if "SE" in acquisition.techniques:
        if repetition <= 900 and echo <= 30:
            return "T1"
        if repetition >= 1800 and echo >= 60:
            return "T2"
        if repetition >= 1800 and echo <= 40:
            return "PD"
    elif "GR" in acquisition.techniques and repetition <= 50 and echo <= 8 and 8 <= acquisition.flip_angle <= 35:
        return "T1"  # balanced sequences have larger angles, and calibration scans smaller ones
    return ""
