"""Cases from a CSV file, as people and spreadsheets save one."""

import csv
import io
import re
from dataclasses import replace
from pathlib import Path

import chardet

from .case import Case
from .case_ids import absolute, path_id
from .dicom_series import series_of
from .entries import Entry, case_from
from .errors import Refusal
from .generic_names import is_generic
from .names import ANNOTATIONS, CONTRASTS, UNNAMED, is_dicom_file, split_role, stem_of
from .pairing import used_images
from .search import Search
from .sessions import series_label

CASE_LIST_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_BYTES = 50 << 20
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
SIDES = {"left": "left", "right": "right"}


def listed_cases(path: Path, search: Search) -> list[Case]:
    channels = search.channels
    roles = {name.lower(): name for name in channels} | CONTRASTS | ANNOTATIONS | SIDES
    roles |= {UNNAMED: UNNAMED, "case": "case"}
    del roles["aseg"]  # lists often have it beside the label that is meant
    columns, rows = _table(path, roles)
    cases = []
    for line, row in rows:
        if any(row[len(columns) :]):
            raise Refusal(f"{path}, line {line}: has more cells than the header; put quotes around names with commas")
        cells = {column: cell for column, cell in zip(columns, row, strict=False) if column and cell}
        given_id = cells.pop("case", "")
        entries = [Entry(path.parent / Path(cell.replace("\\", "/")).expanduser(), r) for r, cell in cells.items()]
        scans = [entry for entry in entries if entry.is_image]
        if not scans:
            raise Refusal(f"{path}, line {line}: names no scan")
        annotations = [
            entry for entry in entries if entry.role == "mask" or (search.with_labels and not entry.is_image)
        ]
        used = used_images(scans, search) or scans
        case = case_from(given_id or _derived_id(scans[0].path, path.parent), [*used, *annotations])
        is_complete_row = sum(map(bool, columns)) == len(cells) + bool(given_id)
        if len(scans) == 1 and len(channels) > 1 and is_complete_row and scans[0].role == channels[0]:
            case = replace(case, images={UNNAMED: scans[0].path})  # may be 4D
        cases.append(replace(case, id_is_given=bool(given_id)))
    return cases


def _derived_id(scan: Path, root: Path) -> str:
    """The scan's own name, or its subject's folder where that name is generic."""
    if is_dicom_file(scan):
        series = series_of(scan)
        return f"{path_id(scan.parent, (), '', series.description)}_{series_label(series)}"
    name = split_role(stem_of(scan))[0]
    if scan.is_dir():
        return path_id(scan.parent, [name] if name else [], "")
    folder = absolute(scan.parent)
    if is_generic(name) and folder != absolute(root):
        return path_id(folder.parent, [folder.name], name)
    return path_id(folder, (), name)


def _table(path: Path, roles: dict[str, str]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The role of each column ("" if it has none), and the numbered rows below the header."""
    if path.stat().st_size > MAX_BYTES:
        raise Refusal(f"{path}: is larger than the limit of {MAX_BYTES >> 20} MB for a case list")
    lines = io.StringIO(_text_of(path), newline=None).readlines()
    for start, line in enumerate(lines):
        for separator in ",;\t|":
            names = [name.strip().strip('"').strip().lower() for name in line.split(separator)]
            columns = [roles.get(name, "") for name in names]
            if set(columns) - {"", "case", *ANNOTATIONS.values()}:
                if len(set(filter(None, columns))) < sum(map(bool, columns)):
                    raise Refusal(f"{path}, line {start + 1}: the header names a column twice")
                return columns, _rows(path, lines, start, separator, names)
    raise Refusal(f"{path}: has no header row with a column of scans; the columns are case, t1, t2, label and mask")


def _text_of(path: Path) -> str:
    content = path.read_bytes()
    encoding = chardet.detect(content, max_bytes=MAX_BYTES, include_encodings=ENCODINGS)["encoding"]
    try:
        return content.decode(encoding or "utf-8")
    except UnicodeDecodeError as error:
        raise Refusal(f"{path}: is not text in UTF-8, UTF-16 or Windows-1252; save it as CSV UTF-8") from error


def _rows(path: Path, lines: list[str], start: int, separator: str, header: list[str]) -> list[tuple[int, list[str]]]:
    reader = csv.reader(lines[start + 1 :], delimiter=separator, skipinitialspace=True)
    try:
        rows = [(start + 1 + reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error as error:
        raise Refusal(f"{path}, line {start + 1 + reader.line_num}: {error}") from error
    for line, row in rows:
        if any(re.search(r"\n.*\.(nii|hdr|img|mgz|nrrd|mha)", cell, re.IGNORECASE) for cell in row):
            raise Refusal(f"{path}, line {line}: a quotation mark above is not closed")
    return [(line, row) for line, row in rows if any(row) and [cell.lower() for cell in row] != header]
