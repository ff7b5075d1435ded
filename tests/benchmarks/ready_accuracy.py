"""The figures of the ready model's page, from the heads that its training held out.

python -m tests.benchmarks.ready_accuracy IXI LABEL_MAPS [--split val]

The changes to the scans are made here, by other code than the augmentation.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

import nibabel as nib
import numpy as np
import torch
from scipy import ndimage

from neurobundles.data.errors import Refusal
from neurobundles.data.finding import find_cases
from neurobundles.methods.hippocampus.sampler import HELD_OUT
from neurobundles.methods.hippocampus.synthesis import FIRST_OUTSIDE, synthetic_scan
from tests.anatomy import resampled
from tests.benchmarks.scoring import held_out_ixi
from tests.helpers import run, save, table, turned

SAME_HEAD = ("rotated", "reordered", "rescaled", "stripped", "mirrored")
STRESSED = ("bias", "strong-bias", "noise", "strong-noise", "extreme-noise", "tilt")
NOT_A_HEAD = ("half-left", "half-back", "half-top", "air", "static")


def forms(image, label, affine, rng):
    """Each form's (image, label, affine), from RAS arrays."""
    level, axes = (
        image[label > 0].mean(),
        np.meshgrid(*(np.linspace(-1, 1, side) for side in image.shape), indexing="ij"),
    )
    middle = np.argwhere(label > 0).mean(0).astype(int)

    def tilted(degrees):
        direction = rng.normal(size=3)
        turn = degrees * direction / np.linalg.norm(direction)
        sides = [resampled((label == value).astype(np.float32), affine, 2, turn, 10)[0] > 0.5 for value in (48, 47)]
        voxels, grid = resampled(image, affine, 2, turn, 10, order=3)
        return voxels.clip(0), np.select(sides, [48, 47]), grid

    def biased(strength):
        terms = [*axes, *(axis**2 for axis in axes), axes[0] * axes[1], axes[1] * axes[2]]
        return image * np.exp(strength * np.tensordot(rng.uniform(-1, 1, 8), terms, 1)), label, affine

    def noisy(share):
        return (
            np.hypot(image + rng.normal(0, share * level, image.shape), rng.normal(0, share * level, image.shape)),
            label,
            affine,
        )

    return {
        "plain": (image, label, affine),
        "rotated": tilted(15),
        "reordered": (turned(image, affine, "ILA")[0], *turned(label, affine, "ILA")),
        "rescaled": (image * 37.3, label, affine),
        "stripped": (image * ndimage.binary_fill_holes(label > 0), label, affine),
        "mirrored": (image[::-1], np.select([label == 47, label == 48], [48, 47])[::-1], affine),
        "bias": biased(0.4),
        "strong-bias": biased(1.2),
        "noise": noisy(0.08),
        "strong-noise": noisy(0.2),
        "extreme-noise": noisy(0.45),
        "tilt": tilted(30),
        "half-left": (image[: middle[0]], None, affine),
        "half-back": (image[:, : middle[1] + 8], None, affine),
        "half-top": (image[:, :, middle[2] - 16 :], None, affine),
        "air": (rng.rayleigh(0.02 * level, image.shape), None, affine),
        "static": (rng.uniform(0, level, image.shape), None, affine),
    }


def segment(folder, config, **settings):
    with contextlib.suppress(Refusal):
        run("hippocampus", config, dataset_dir=folder, output_dir=folder / "out", **settings)
    return {row["case"]: row for row in table(folder / "out" / "volumes.csv")}


def report_on_heads(cases, folder, **settings):
    rng = np.random.default_rng(0)
    for number, case in enumerate(cases):
        image, label = (nib.as_closest_canonical(nib.load(path)) for path in (case.path, case.labels["label"]))
        for name, (voxels, truth, affine) in forms(
            image.get_fdata(), np.asarray(label.dataobj), image.affine, rng
        ).items():
            save(
                folder / ("bad" if truth is None else "good") / f"{name}{number}_T1.nii",
                voxels.astype(np.float32),
                affine,
            )
            if truth is not None:
                save(folder / "good" / f"{name}{number}_label.nii", truth.astype(np.uint8), affine)
    rows = segment(folder / "good", "evaluate", labels={"left": 48, "right": 47}, **settings) | segment(
        folder / "bad", "inference", **settings
    )
    scores = table(folder / "good" / "out" / "metrics.csv")
    dice = {case: [float(row["dice"]) for row in scores if row["case"] == case] or [0] for case in rows}

    def volumes(name):
        return np.array(
            [
                [float(rows[f"{name}{n}"][f"{part}_mm3"] or "nan") for part in ("left", "right", "brain")]
                for n in range(len(cases))
            ]
        )

    print("\nform: mean Dice, worst, not ok, lowest quality; mean % change of left, right and brain")
    for name in ("plain", *SAME_HEAD, *STRESSED, *NOT_A_HEAD):
        ids = [f"{name}{number}" for number in range(len(cases))]
        found = np.concatenate([dice[case] for case in ids])
        change = 100 * np.abs(
            volumes(name)[:, [1, 0, 2] if name == "mirrored" else [0, 1, 2]] / volumes("plain") - 1
        ).mean(0)
        doubted, quality = (
            sum(rows[case]["status"] != "ok" for case in ids),
            min(rows[case].get("quality") or "none" for case in ids),
        )
        print(f"{name:14} {found.mean():.3f} {found.min():.3f} {doubted:2}/{len(ids)} {quality:5} {change.round(2)}")
    stressed = [
        (min(dice[f"{name}{n}"]), rows[f"{name}{n}"]["status"] != "ok") for name in STRESSED for n in range(len(cases))
    ]
    for title, chosen in (
        ("under 0.7", lambda d: d < 0.7),
        ("0.7 to 0.8", lambda d: 0.7 <= d < 0.8),
        ("from 0.8", lambda d: d >= 0.8),
    ):
        flags = [flagged for worst, flagged in stressed if chosen(worst)]
        print(f"stressed cases with a worse side {title}: {sum(flags)} of {len(flags)} flagged or refused")


def report_on_synthetic_heads(maps, folder, **settings):
    rng, truth = np.random.default_rng(0), {}
    for case in maps:
        image = nib.load(case.path)
        labels = np.asarray(image.dataobj)
        for name, is_t1 in (("a", True), ("b", True), ("c", True), ("other", False)):
            scan = ndimage.gaussian_filter(synthetic_scan(torch.tensor(labels), rng, is_t1).numpy(), 0.5)
            save(
                folder / f"{case.id}-{name}.nii",
                np.abs(scan + 0.03 * rng.standard_normal(scan.shape, np.float32)),
                image.affine,
            )
            truth[f"{case.id}-{name}"] = ((labels > 0) & (labels < FIRST_OUTSIDE)).sum() * np.prod(
                image.header.get_zooms()
            )
    rows = segment(folder, "inference", **settings)
    errors = [
        float(row["intracranial_mm3"] or "nan") / truth[case] - 1 for case, row in rows.items() if "other" not in case
    ]
    print(
        f"\nintracranial volume on {len(errors)} synthetic T1 heads, error in %: {np.round(100 * np.array(errors), 1)}"
    )
    print("synthetic T2 and FLAIR:", [row["status"] for case, row in rows.items() if "other" in case])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ixi", type=Path)
    parser.add_argument("label_maps", type=Path, nargs="?")
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--ckpt_dir")
    arguments = parser.parse_args()
    heads = held_out_ixi(find_cases(arguments.ixi), arguments.split)
    with tempfile.TemporaryDirectory() as folder:
        report_on_heads(heads, Path(folder, "ixi"), ckpt_dir=arguments.ckpt_dir)
        if arguments.label_maps:
            maps = find_cases(arguments.label_maps)
            report_on_synthetic_heads(
                maps[-round(HELD_OUT * len(maps)) :], Path(folder, "maps"), ckpt_dir=arguments.ckpt_dir
            )


if __name__ == "__main__":
    main()
