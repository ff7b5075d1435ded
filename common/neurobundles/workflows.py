"""Running the bundles from the commands that repeat the papers' experiments."""

import argparse
import csv
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from .exporting import bundle_folder
from .settings import defaults_of


def workflow(bundle: str, configs: Sequence[str], overrides: Mapping[str, Any]) -> ConfigWorkflow:
    """Ready to run, with its settings checked."""
    folder = bundle_folder(bundle)
    files = [str(folder / "configs" / f"{name}.yaml") for name in configs]
    flow = ConfigWorkflow(files, bundle_root=str(folder), **overrides)
    flow.initialize()
    flow.parser.get_parsed_content("settings")
    return flow


def training_options(parser: argparse.ArgumentParser, bundles: Sequence[str], fixed: Collection[str]) -> dict[str, Any]:
    """Parse the command line, on which any setting that the bundles' train.yaml share may stand, unless `fixed`."""
    first, *others = (defaults_of(bundle_folder(bundle), "train.yaml") for bundle in bundles)
    for key in first:
        if key not in (*fixed, "ckpt_dir") and all(key in other for other in others):
            parser.add_argument(f"--{key}", type=Path if key == "dataset_dir" else str, required=key == "dataset_dir")
    return {key: value for key, value in vars(parser.parse_args()).items() if value is not None}


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))
