"""Reruns Tables 1 to 5 of Lai (2015) on labelled cases. The same command resumes where it stopped.

Any further `--key value` is a setting of the patch bundle's train.yaml, such as --labels or --max_minutes.
"""

import argparse
import gc
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from ..data.errors import Refusal
from ..data.files import read_json, write_json, write_table
from ..methods.hippocampus_patch.sampler import EdgeSampler
from ..model.loading import load_into
from ..training.datasets import PreprocessedCases
from .workflows import as_command, rows_of, training_options, workflow

BUNDLE = "hippocampus_patch"
SETTINGS = ("table", "variant", "patch_size", "slices", "seed")
RESULTS = ("val_error", "test_error", "false_positives", "false_negatives", "dice", "steps", "minutes")
Row = tuple[int, dict[str, Any]]


def experiments() -> Iterator[Row]:
    """Each row's table and settings. The paper does not give Table 2's slices; it chose 7 in the end."""
    sizes, stacked = (12, 16, 24, 32, 48), {"variant": "stacked", "patch_size": 24, "slices": 7}
    yield from ((1, stacked | {"slices": slices}) for slices in (1, 2, 3, 4, 5, 7, 9, 11, 13))
    yield from ((2, stacked | {"patch_size": size}) for size in sizes)
    yield from ((3, {"variant": "triplanar", "patch_size": size}) for size in sizes)
    yield from ((4, {"variant": "3d", "patch_size": size}) for size in (12, 16, 20))
    for best in (stacked, {"variant": "triplanar", "patch_size": 24}, {"variant": "3d", "patch_size": 20}):
        yield from ((5, best | {"seed": seed}) for seed in range(5))


def run_tables(folder: Path, settings: Mapping[str, Any], rows: Sequence[Row]) -> Path:
    """Rows with equal settings share one run, and all runs share the split and the patches of the default seed."""
    split = _workflow("train", settings).parser.get_parsed_content("split")
    fixed = {f"{part}_cases": [item["case"].id for item in getattr(split, part)] for part in ("val", "test")}
    if not all(fixed.values()):
        raise Refusal("The tables need at least three labelled subjects")
    record, given = folder / "settings.json", {key: str(value) for key, value in settings.items()} | fixed
    if record.exists() and read_json(record) != given:
        raise Refusal(f"{folder}: holds runs with other data or settings, see {record.name}; name another --output_dir")
    write_json(record, given)
    results = []
    for table, changes in rows:
        row = changes | {"seed": changes.get("seed", 0)}
        run = folder / "-".join(f"{key}{value}" for key, value in row.items()).removeprefix("variant")
        if not (run / "result.json").exists():
            write_json(run / "result.json", _measure(run, {**settings, **fixed, **row, "ckpt_dir": run}))
            gc.collect()  # engines and their handlers refer to each other, and hold the whole data set
        results.append({"table": table, **row, **read_json(run / "result.json")})
        write_table(folder / "tables.csv", SETTINGS + RESULTS, results)
    return folder / "tables.csv"


def patch_error(training: ConfigWorkflow, items: Sequence[Any]) -> float:
    """The finished model's error on patches of `items`, drawn as those for validation are."""
    get = training.parser.get_parsed_content
    load_into(get("network"), get("training").folder.model)
    sampler, evaluator = get("validate#sampler"), get("validate#evaluator")
    cases = PreprocessedCases(items, get("validate#preprocessing"))
    evaluator.data_loader.sampler = EdgeSampler(
        cases, sampler.batch_size, sampler.region, views=sampler.views, device=get("device"), seed=sampler.seed
    )
    evaluator.run()
    return 1 - float(evaluator.state.metrics["val_patch_accuracy"])


def _measure(run: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    training = _workflow("train", settings)
    training.run()
    test_items = training.parser.get_parsed_content("split").test
    shared = {key: settings[key] for key in ("dataset_dir", "ckpt_dir", "device", "force") if key in settings}
    # Dense labelling gives the paper's result without its hours.
    _workflow("evaluate", shared | {"output_dir": run / "test", "dense": True, "dataset#data": test_items}).run()
    history, scans = rows_of(run / "training" / "history.csv"), rows_of(run / "test" / "summary.csv")[:-1]
    return {
        "val_error": round(1 - max(float(row["val_patch_accuracy"] or 0) for row in history), 4),
        "test_error": round(patch_error(training, test_items), 4),
        **{key: round(sum(float(side[key]) for side in scans), 1) for key in ("false_positives", "false_negatives")},
        "dice": round(sum(float(side["dice"]) for side in scans) / len(scans), 4),
        "steps": int(history[-1]["step"]),
        "minutes": float(history[-1]["minutes"]),
    }


def _workflow(config: str, overrides: Mapping[str, Any]) -> ConfigWorkflow:
    return workflow(BUNDLE, (config, "paper"), overrides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--output_dir", type=Path, default=Path("output/paper-tables"))
    parser.add_argument("--tables", type=int, nargs="+", default=range(1, 6), choices=range(1, 6))
    settings = training_options(parser, [BUNDLE], SETTINGS)
    folder, tables = settings.pop("output_dir"), settings.pop("tables")
    print(run_tables(folder, settings, [row for row in experiments() if row[0] in tables]).read_text(encoding="utf-8"))


if __name__ == "__main__":
    as_command(main)
