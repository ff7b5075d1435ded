"""The tables, the report and `run.json`, over all that an output folder holds."""

import json
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..data.case import Case
from ..data.files import digest_of
from ..data.labels import LabelScheme
from ..data.names import natural_order
from .derivatives import describe_derivatives
from .identity import without_doubles
from .output_folder import OutputFolder
from .records import Record
from .report import write_report
from .tables import metrics_csv, summarise, summary_csv, unlabelled_classes, volumes_csv

log = logging.getLogger(__name__)


def write_overview(output: OutputFolder, cases: Sequence[Case], scheme: LabelScheme | None) -> list[dict[str, Any]]:
    """Rewrite them from the records, and return the means of the scores of `cases`, which are the command's."""
    store, recipe, ids = output.records, output.recipe, {case.id for case in cases}
    is_scored = scheme is not None
    with store.lock():
        records = sorted(without_doubles(store, ids), key=lambda record: natural_order(record.case))
        rows = _with_copies_noted([row for record in records if (row := _as_shown(output, record, ids))], ids)
        if is_scored:  # another part of a divided run may still have scores by other labels
            wanted = digest_of(scheme)
            rows = [row if row.scheme == wanted else replace(row, metrics={}, truth="") for row in rows]
        own = [row for row in rows if row.case in ids]
        summary = summarise(own, len(ids)) if is_scored or any(row.metrics for row in own) else []
        if scheme and (absent := unlabelled_classes(own)):
            log.warning(
                "No label file has %s. If they use other values than the model, give --labels",
                " or ".join(f"{name} (value {', '.join(map(str, scheme.values[name]))})" for name in absent),
            )
        if waiting := len(ids) - sum(row.recipe == recipe.digest for row in own):
            log.warning(
                "%d of the %d cases have no result yet; other parts or another run must add them", waiting, len(ids)
            )
        if older := sum(row.recipe != recipe.digest and row.status != "failed" for row in rows if row.case not in ids):
            log.warning("Flagged %d of the earlier rows, which another model, other settings or code made", older)
        tables = {
            "volumes.csv": volumes_csv(rows, list(recipe.classes)),
            "metrics.csv": metrics_csv(rows) if summary or any(row.metrics for row in rows) else None,
            "summary.csv": summary_csv(summary) if summary or is_scored else None,
            "run.json": json.dumps(recipe.provenance, indent=1).encode() + b"\n",
        }
        for name, content in tables.items():
            if content is None:
                store.set_aside(name)
                continue
            with store.writing_table(name) as draft:
                draft.write_bytes(content)
        if any(case.bids_folder for case in cases):
            describe_derivatives(store.root, recipe.classes)
        with store.writing_table("report.html") as draft:
            write_report(draft, store, rows, summary, recipe.provenance)
    return summary


def _as_shown(output: OutputFolder, record: Record, ids: set[str]) -> Record | None:
    """A record with what has become of it since, or None for a failure whose scan has been removed."""
    source, is_failed, reasons = Path(record.source), record.status == "failed", []
    record = replace(record, notes=[output.paths.within(note, [source]) for note in record.notes])
    if record.case not in ids and not source.exists():
        if is_failed and not record.files:
            return None
        reasons.append("its scan is no longer where it was read from")
    elif not is_failed and record.case not in ids and not record.is_in_place:
        reasons.append("its scan's file has changed since it was read")
    if not is_failed and record.recipe != output.recipe.digest:
        reasons.append("made with another model, other settings or other code than the latest run")
    if not is_failed and (edited := output.records.edited_files(record)):
        reasons.append(f"{edited[0]} was edited since; these are the volumes from before")
    if not reasons and record.recipe == output.recipe.digest:
        return record
    return replace(
        record, status="failed" if is_failed else "flagged", notes=[*record.notes, *reasons], metrics={}, truth=""
    )


def _with_copies_noted(rows: Sequence[Record], ids: set[str]) -> list[Record]:
    """One command may name a scan twice on purpose. A copy that is left from another command is flagged."""
    first_with: dict[str, str] = {}
    for row in sorted(rows, key=lambda row: row.case not in ids):
        if row.inputs and row.status != "failed":
            first_with.setdefault(row.inputs, row.case)
    noted = []
    for row in rows:
        first = first_with.get(row.inputs, row.case)
        if first != row.case and row.status != "failed":
            status = row.status if row.case in ids else "flagged"
            row = replace(row, status=status, notes=[*row.notes, f"the same scan as case {first}"])
        noted.append(row)
    return noted
