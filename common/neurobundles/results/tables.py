"""`volumes.csv`, `metrics.csv` and `summary.csv`."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import Any

from ..data.files import csv_bytes
from ..data.names import printable
from .metrics import DISTANCES
from .records import Record

SCORES = ("dice", *DISTANCES)
COUNTS = ("false_positives", "false_negatives")
# Our own signs must not be what gives a table a byte-order mark.
AS_ASCII = str.maketrans({"³": "3", "²": "2", "×": "x", "°": " degrees"})


def volumes_csv(records: Sequence[Record], classes: Sequence[str]) -> bytes:
    names = dict.fromkeys([*classes, *(name for record in records for name in record.volumes_mm3)])
    measures = [name for record in records for name in record.measures]
    columns = ["case", "status", *(f"{name}_mm3" for name in names), *measures, "model", "notes", "sources"]
    rows = (
        {
            **record.measures,
            **{f"{name}_mm3": round(volume, 1) for name, volume in record.volumes_mm3.items()},
            "case": printable(record.case),
            "status": record.status,
            "model": f"sha256:{record.model[:12]}",
            "notes": "; ".join(record.notes).translate(AS_ASCII),
            "sources": "; ".join(map(printable, record.sources)),
        }
        for record in records
    )
    return csv_bytes(list(dict.fromkeys(columns)), rows)


def metrics_csv(records: Sequence[Record]) -> bytes:
    rows = (
        {"case": record.case, "split": record.split, "class": name, **{key: round(scores[key], 5) for key in SCORES}}
        for record in records
        for name, scores in record.metrics.items()
    )
    return csv_bytes(["case", "split", "class", *SCORES], rows)


def summary_csv(rows: Sequence[dict[str, Any]]) -> bytes:
    columns = ["group", "class", "cases", "empty", "dice", "dice_sd", *DISTANCES, *COUNTS, "failed", "unscored"]
    return csv_bytes(columns, rows)


def summarise(records: Sequence[Record], case_count: int) -> list[dict[str, Any]]:
    """Means per class over the cases that the model did not train on, by split and, with several folds, by fold.

    `failed` counts the cases among them that got no mask and score as an empty one. `unscored` counts those of the
    command's `case_count` that have no scores; their split is unknown, so every row has the same number.
    """
    held_out = [record for record in records if record.metrics and record.split != "train"]
    has_folds = len({record.fold for record in held_out} - {None}) > 1
    groups: dict[str, list[Record]] = defaultdict(list)
    for record in held_out:
        groups[record.split].append(record)
        if has_folds and record.fold is not None:
            groups[f"fold {record.fold}"].append(record)
    unscored = case_count - sum(bool(record.metrics) for record in records)
    rows = []
    for group, members in sorted(groups.items()):
        shared = {"group": group, "failed": sum(record.status == "failed" for record in members), "unscored": unscored}
        for name in members[0].metrics:
            rows.append({**shared, "class": name, **_means([record.metrics[name] for record in members])})
        names = [name for name in members[0].metrics if _is_labelled(name, members)] or list(members[0].metrics)
        per_case = [_means([record.metrics[name] for name in names]) for record in members]
        rows.append({**shared, "class": "mean", **_means(per_case), "empty": sum(case["empty"] for case in per_case)})
    return rows


def unlabelled_classes(records: Sequence[Record]) -> list[str]:
    scored = [record for record in records if record.metrics]
    return [name for name in scored[0].metrics if not _is_labelled(name, scored)] if scored else []


def _is_labelled(name: str, records: Sequence[Record]) -> bool:
    """FreeSurfer's labels, for one, may have no fluid around the brain, which says nothing about a model."""
    return any(record.metrics[name]["dice"] > 0 or record.metrics[name]["false_negatives"] for record in records)


def _means(scores: Sequence[dict[str, float]]) -> dict[str, Any]:
    """An empty mask has no distances, so it is counted beside their means. Its Dice of 0 does count."""
    finite = {key: [row[key] for row in scores if math.isfinite(row[key])] for key in (*SCORES, *COUNTS)}
    return {
        "cases": len(scores),
        "empty": len(scores) - len(finite["hd_mm"]),
        "dice_sd": round(stdev(finite["dice"]), 5) if len(finite["dice"]) > 1 else math.nan,
        **{key: round(fmean(values), 5) if values else math.nan for key, values in finite.items()},
    }
