"""Running the bundles from the commands that repeat the papers' experiments."""

import argparse
import csv
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow

from ..bundle.settings import defaults_in, stock_config
from ..data.errors import Refusal
from ..exporting import bundle_folder, config_files
from ..runtime import reuse_freed_memory


def workflow(bundle: str, configs: Sequence[str], overrides: Mapping[str, Any]) -> ConfigWorkflow:
    """Ready to run, or to give its parts."""
    folder = bundle_folder(bundle)
    files = [str(file) for file in config_files(folder, configs[0], configs[1:])]
    flow = ConfigWorkflow(files, bundle_root=str(folder), **overrides)
    flow.initialize()
    flow.parser.get_parsed_content("run#0")  # from here on, refusals come as they are
    return flow


def training_options(parser: argparse.ArgumentParser, bundles: Sequence[str], fixed: Collection[str]) -> dict[str, Any]:
    """Parse the command line, on which any setting that the bundles' train.yaml share may stand, unless `fixed`."""
    first, *others = (defaults_in(stock_config(bundle_folder(bundle), "train.yaml")) for bundle in bundles)
    for key in first:
        if key not in (*fixed, "ckpt_dir") and all(key in other for other in others):
            parser.add_argument(f"--{key}", type=Path if key == "dataset_dir" else str, required=key == "dataset_dir")
    return {key: value for key, value in vars(parser.parse_args()).items() if value is not None}


def rows_of(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def as_command(main: Callable[[], None]) -> None:
    reuse_freed_memory()
    try:
        main()
    except Refusal as refusal:
        sys.exit(str(refusal))
