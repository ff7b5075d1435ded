"""Held-out cases, masks from the bundle command, and their Dice by code that the product does not share."""

import numpy as np
import yaml

from neurobundles.training.split import split_cases
from tests.helpers import ROOT, command_line, dice, in_ras, succeed


def held_out_ixi(cases, split):
    """The `val` or the `test` heads of the ready models."""
    recipe = yaml.safe_load((ROOT / "bundles/hippocampus/configs/from_scratch.yaml").read_bytes())
    _, val, test = split_cases(cases, 0, **{key: recipe[key] for key in ("val_fraction", "test_fraction")})
    return {"val": val, "test": test}[split]


def case_list(path, scans, columns):
    """`scans` holds each case's files, in the order of `columns`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [["case", *columns], *([case, *files] for case, files in scans.items())]
    path.write_text("\n".join(",".join(map(str, row)) for row in rows))
    return path


def mask_of(folder, case):
    (path,) = (path for path in folder.glob(f"{case}_seg.*") if path.suffix in (".gz", ".hdr"))
    return path


def bundle_masks(bundle, model, scans, columns, folder, **settings):
    listed = case_list(folder.with_suffix(".csv"), scans, columns)
    words = command_line(bundle, "inference", input=listed, ckpt_dir=model, output_dir=folder, **settings)
    succeed(words, timeout=None)
    return {case: mask_of(folder, case) for case in scans}


def mean_dice(mask_path, truth_path):
    mask, truth = in_ras(mask_path), in_ras(truth_path)
    return float(np.mean([dice(mask == value, truth == value) for value in np.unique(truth)[1:]]))
