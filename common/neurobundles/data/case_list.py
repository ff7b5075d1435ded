"""Cases from a CSV file, as people and spreadsheets save one."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from bs4 import UnicodeDammit

from .case import Case
from .errors import Refusal
from .folders import Entry, case_from
from .names import ANNOTATIONS, CONTRASTS, UNNAMED, split_role, stem_of

CASE_LIST_ENDINGS = (".csv", ".tsv", ".txt")
MAX_BYTES = 50 << 20
SIDES = {"left": "left", "right": "right"}


def listed_cases(path: Path, channels: Sequence[str]) -> list[Case]:
    roles = {name.lower(): name for name in channels} | CONTRASTS | ANNOTATIONS | SIDES
    roles |= {UNNAMED: UNNAMED, "case": "case"}
    columns, rows = _table(path, roles)
    cases = []
    for line, row in rows:
        if any(row[len(columns) :]):
            raise Refusal(f"{path}, line {line}: has more cells than the header; put quotes around names with commas")
        cells = {column: cell for column, cell in zip(columns, row, strict=False) if column and cell}
        case_id = cells.pop("case", "")
        entries = [Entry(path.parent / Path(cell.replace("\\", "/")).expanduser(), "", r) for r, cell in cells.items()]
        if not any(entry.is_image for entry in entries):
            raise Refusal(f"{path}, line {line}: names no scan")
        scan = next(entry.path for entry in entries if entry.is_image)
        case = case_from(case_id or split_role(stem_of(scan))[0] or scan.parent.name, entries)
        if len(case.images) == 1 and len(channels) > 1 and sum(map(bool, columns)) == len(cells) + bool(case_id):
            case = replace(case, images={UNNAMED: scan}) if channels[0] in case.images else case  # may be 4D
        cases.append(case)
    return cases


def _table(path: Path, roles: dict[str, str]) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The role of each column ("" if it has none), and the numbered rows below the header."""
    if path.stat().st_size > MAX_BYTES:
        raise Refusal(f"{path}: is larger than the limit of {MAX_BYTES >> 20} MB for a case list")
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    lines = io.StringIO(text, newline=None).readlines()
    for start, line in enumerate(lines):
        for separator in ",;\t|":
            names = [name.strip().strip('"').strip().lower() for name in line.split(separator)]
            columns = [roles.get(name, "") for name in names]
            if set(columns) - {"", "case", *ANNOTATIONS.values()}:
                if len(set(filter(None, columns))) < sum(map(bool, columns)):
                    raise Refusal(f"{path}, line {start + 1}: the header names a column twice")
                return columns, _rows(path, lines, start, separator, names)
    raise Refusal(f"{path}: has no header row with a column of scans; the columns are case, t1, t2, label and mask")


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
