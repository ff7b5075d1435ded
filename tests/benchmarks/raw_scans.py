"""The Dice that a model of stripped, aligned scans loses on the same subjects' raw heads, or with their T2 moved.

python -m tests.benchmarks.raw_scans OUT --ixi DIR --pairs DIR --test 16,19 --dense3d MODEL

A patch CNN is trained on the IXI heads for each way of stripping them by their labels, and kept in OUT.
"""

import argparse
from pathlib import Path

import nibabel as nib
import numpy as np
from scipy import ndimage

from neurobundles.data.finding import find_cases
from tests.anatomy import moved
from tests.benchmarks.race import numbered
from tests.benchmarks.scoring import bundle_masks, case_list, held_out_ixi, mean_dice
from tests.helpers import command_line, dice, in_ras, save, succeed, table
from tests.itk_registration import itk_movement

HIPPOCAMPI = {"left": 48, "right": 47}
# The least of DLMUSE's values that is kept. Without the fluid, a mask's edge traces part of the hippocampus's label.
STRIPPINGS = {"with fluid": 1, "without fluid": 2}


def report(title, scores, folder):
    statuses = [row["status"] for row in table(folder / "volumes.csv")]
    print(
        f"{title:30} Dice {np.mean(scores):.4f}, worst {min(scores):.4f}; {statuses.count('ok')} of {len(scores)} ok",
        flush=True,
    )


def raw_heads(ixi, stripping, minutes, out):
    cases, stripped = find_cases(ixi.resolve()), {}
    for case in cases:
        head, values = nib.load(case.path), nib.load(case.labels["label"]).get_fdata()
        voxels = head.get_fdata(dtype=np.float32) * ndimage.binary_fill_holes(values >= STRIPPINGS[stripping])
        stripped[case.id] = [save(out / "brains" / f"{case.id}.nii.gz", voxels, head.affine), case.labels["label"]]
    # These heads did not train the extractor either.
    test = held_out_ixi(cases, "test")
    settings = {"dataset_dir": case_list(out / "brains.csv", stripped, ["T1", "label"]), "ckpt_dir": out / "patch"}
    settings |= {"labels": HIPPOCAMPI, "test_cases": ",".join(case.id for case in test), "max_minutes": minutes}
    if not (out / "patch" / "model.pt").exists():
        succeed(command_line("hippocampus_patch", "train", **settings, val_fraction=0.08), timeout=None)
    for kind, scan_of in (("stripped", lambda case: stripped[case.id][0]), ("raw", lambda case: case.path)):
        scans = {case.id: [scan_of(case)] for case in test}
        masks = bundle_masks("hippocampus_patch", out / "patch", scans, ["T1"], out / kind)
        pairs = [(in_ras(masks[case.id]), in_ras(case.labels["label"])) for case in test]
        scores = [
            np.mean([dice(mask == value, truth == value) for value in HIPPOCAMPI.values()]) for mask, truth in pairs
        ]
        report(f"IXI {stripping}, {kind}", scores, out / kind)


def with_t1_registered(files, path):
    """By ITK, so that our own registration has no part in the reference."""
    t1, t2 = (nib.squeeze_image(nib.load(file)) for file in files)
    to_t1 = np.linalg.inv(t1.affine) @ itk_movement(t2.get_fdata(), t2.affine, t1.get_fdata(), t1.affine) @ t2.affine
    voxels = ndimage.affine_transform(t1.get_fdata(dtype=np.float32), to_t1, output_shape=t2.shape)
    return [save(path, voxels.clip(0) * (t2.get_fdata() != 0), t2.affine), files[1]]


def moved_pairs(cases, model, out, register):
    rng, aligned = np.random.default_rng(0), {case.id: case.files_for(["T1", "T2"]) for case in cases}
    if register:
        aligned = {name: with_t1_registered(files, out / f"{name}_T1.nii.gz") for name, files in aligned.items()}
    apart = {}
    for name, (first, second) in aligned.items():
        t2 = nib.squeeze_image(nib.load(second))
        spacing = nib.affines.voxel_sizes(t2.affine) * (0.9, 1, 1.1)
        apart[name] = [
            first,
            save(out / f"{name}_T2.nii.gz", *moved(t2.get_fdata(), t2.affine, 20, 15, rng, spacing)[:2]),
        ]
    for kind, scans in (("aligned", aligned), ("moved", apart)):
        masks = bundle_masks("dense3d", model, scans, ["T1", "T2"], out / kind)
        report(f"pairs, {kind}", [mean_dice(masks[case.id], case.labels["label"]) for case in cases], out / kind)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--ixi", type=Path)
    parser.add_argument("--minutes", type=float, default=10, help="to train the patch CNN")
    parser.add_argument("--pairs", type=Path, help="stripped, aligned and labelled T1 and T2")
    parser.add_argument("--test", help="the numbers that their held-out cases' ids end in, as 4,8")
    parser.add_argument("--dense3d", type=Path, help="a model that was trained on the others")
    parser.add_argument("--register", action="store_true", help="first register each T1 to its T2")
    arguments = parser.parse_args()
    for stripping in STRIPPINGS if arguments.ixi else ():
        raw_heads(arguments.ixi, stripping, arguments.minutes, arguments.out.resolve() / stripping.replace(" ", "-"))
    if arguments.pairs:
        cases = numbered(find_cases(arguments.pairs.resolve()), arguments.test)
        moved_pairs(cases, arguments.dense3d, arguments.out.resolve(), arguments.register)


if __name__ == "__main__":
    main()
