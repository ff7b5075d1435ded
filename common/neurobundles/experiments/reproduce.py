"""Runs each infant paper's protocol on an iSeg folder, and prints the Dice beside the published one.

The same command resumes where it stopped. Any further `--key value` is a setting of train.yaml, such as --max_minutes.
"""

import argparse
import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..data.errors import Refusal
from ..data.files import write_table
from ..data.finding import find_cases, labelled
from ..data.labels import ISEG_CLASSES
from ..training.split import split_cases
from .workflows import as_command, rows_of, training_options, workflow

TISSUES = ("CSF", "GM", "WM")
CONTRASTS = ("T1", "T2")
COLUMNS = ("method", "source", *TISSUES, "mean", "steps", "scored_on")
FIXED = ("fold", "val_cases", "test_cases", "val_fraction", "test_fraction", "labels", "channels")


@dataclass(frozen=True)
class Protocol:
    bundle: str
    variant: str | None
    held_out: Mapping[str, Any]  # how `split_cases` picks the subjects to score; all others train
    paper: str
    published: tuple[float, float, float]  # Dice in the order of `TISSUES`

    @property
    def name(self) -> str:
        return f"{self.bundle}-{self.variant}" if self.variant else self.bundle


PROTOCOLS = (
    Protocol("dense3d", None, {"test_cases": ["9"]}, "Bui 2017, Table 1", (0.947, 0.916, 0.913)),
    Protocol("dilated", "shared", {"test_fraction": 0.3}, "Moeskops 2017, Table 2", (0.905, 0.846, 0.856)),
    Protocol("dilated", "separate", {"test_fraction": 0.3}, "Moeskops 2017, Table 2", (0.908, 0.871, 0.868)),
    Protocol("dilated", "combined", {"test_fraction": 0.3}, "Moeskops 2017, Table 2", (0.932, 0.877, 0.874)),
)


def reproduce(
    folder: Path, recipe: str, settings: Mapping[str, Any], protocols: Sequence[Protocol] = PROTOCOLS
) -> list[dict[str, Any]]:
    """The last weights are scored, so the held-out subjects take no part in training."""
    source = settings["dataset_dir"]
    cases = labelled(find_cases(source, CONTRASTS), source)
    if len(cases) != 10:
        raise Refusal(f"{source}: holds {len(cases)} labelled cases, but the papers use iSeg-2017's ten")
    rows: list[dict[str, Any]] = []
    for protocol in protocols:
        held_out = [case.id for case in split_cases(cases, 0, **protocol.held_out)[2]]
        dice, steps = _measure(folder / f"{protocol.name}-{recipe}", protocol, recipe, held_out, settings)
        gc.collect()  # engines and their handlers refer to each other, and hold the whole data set
        rows += [
            _row(protocol, f"ours, {recipe} recipe", dice) | {"steps": steps, "scored_on": " ".join(held_out)},
            _row(protocol, protocol.paper, protocol.published),
        ]
        write_table(folder / f"{recipe}.csv", COLUMNS, rows)
    return rows


def _measure(
    run: Path, protocol: Protocol, recipe: str, held_out: list[str], settings: Mapping[str, Any]
) -> tuple[list[float], int]:
    overlays = ["paper"] if recipe == "paper" else []
    fixed = {"fold": "all", "test_cases": held_out, "channels": list(CONTRASTS), "ckpt_dir": run}
    variant = {"variant": protocol.variant} if protocol.variant else {}
    training = workflow(protocol.bundle, ["train", *overlays], {**settings, **fixed, **variant})
    get = training.parser.get_parsed_content
    if (classes := get("plan").metadata.classes) != ISEG_CLASSES:
        raise Refusal(f"{settings['dataset_dir']}: has the labels {classes}, not iSeg's {ISEG_CLASSES}")
    training.run()
    shared = {key: settings[key] for key in ("dataset_dir", "device", "precision", "force") if key in settings}
    scoring = shared | {"ckpt_dir": run, "output_dir": run / "scores", "dataset#data": get("split").test}
    workflow(protocol.bundle, ["evaluate", *overlays], scoring).run()
    dice = {row["class"]: float(row["dice"]) for row in rows_of(run / "scores" / "summary.csv")}
    return [dice[tissue] for tissue in TISSUES], int(rows_of(run / "training" / "history.csv")[-1]["step"])


def _row(protocol: Protocol, source: str, dice: Sequence[float]) -> dict[str, Any]:
    scores = zip((*TISSUES, "mean"), (*dice, sum(dice) / len(dice)), strict=True)
    return {"method": protocol.name, "source": source, **{name: f"{score:.3f}" for name, score in scores}}


def as_text(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [COLUMNS, *([str(row.get(column, "")) for column in COLUMNS] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    names = [protocol.name for protocol in PROTOCOLS]
    parser.add_argument("--output_dir", type=Path, default=Path("output/reproduce"))
    parser.add_argument("--recipe", choices=("paper", "default"), default="paper")
    parser.add_argument("--methods", nargs="+", choices=names, default=names)
    settings = training_options(parser, ("dense3d", "dilated"), FIXED)
    folder, recipe, methods = (settings.pop(key) for key in ("output_dir", "recipe", "methods"))
    print(as_text(reproduce(folder, recipe, settings, [one for one in PROTOCOLS if one.name in methods])))
    print("\nThe published figures are from iSeg-2017, and say nothing about other data in its layout.")
    print("Moeskops and Pluim do not say which three subjects they drew.")
    if shortened := [f"--{key}" for key in ("max_minutes", "max_epochs", "steps_per_epoch") if key in settings]:
        print(f"With {' and '.join(shortened)}, these runs are not as long as the papers'.")


if __name__ == "__main__":
    as_command(main)
