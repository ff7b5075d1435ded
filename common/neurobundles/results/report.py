"""`report.html`: one file that opens offline."""

import base64
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from .pictures import SIDE, colour_of
from .records import Record, Records

URGENCY = {"failed": 0, "flagged": 1, "ok": 2}


def write_report(
    path: Path, store: Records, records: Sequence[Record], summary: Sequence[Any], run: Mapping[str, Any]
) -> None:
    def picture(record: Record) -> str:
        file = store.picture(record.case)
        return base64.b64encode(file.read_bytes()).decode() if record.status != "failed" and file.is_file() else ""

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["figure"] = lambda value, digits: f"{value:,.{digits}f}" if math.isfinite(value) else "–"
    template = environment.from_string(Path(__file__).with_name("report.html").read_text(encoding="utf-8"))
    page = template.stream(
        records=sorted(records, key=lambda record: URGENCY[record.status]),
        counts=Counter(record.status for record in records),
        summary=summary,
        run=run,
        picture=picture,
        colour_of=colour_of,
        side=SIDE,
    )
    page.dump(str(path), encoding="utf-8", errors="replace")
