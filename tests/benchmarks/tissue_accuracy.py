"""The accuracy figures of the tissue model's page. Each data set is optional.

python -m tests.benchmarks.tissue_accuracy --neonates DIR --templates DIR --oasis DIR --ixi DIR

Dice and the changes to the scans are by other code than the product's.
"""

import argparse
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
from monai.transforms import Compose

import neurobundles
from neurobundles.data.errors import Refusal
from neurobundles.data.finding import find_cases
from neurobundles.extraction.alignment import AlignContrastsd
from neurobundles.extraction.transform import ExtractBraind
from neurobundles.transforms.loading import LoadScand
from tests.anatomy import moved
from tests.benchmarks.scoring import held_out_ixi
from tests.helpers import dice, in_ras, save
from tests.itk_registration import itk_movement, mean_gap_mm

CORTEX = [3, 42, 17, 53, 18, 54, *range(1000, 2036)]
DEEP_GREY = [10, 11, 12, 13, 49, 50, 51, 52, 26, 58, 28, 60]
# Our values, and those of the reference.
NEONATES = {
    "grey": ([2, 6], CORTEX + DEEP_GREY),
    "white": ([3], [2, 41]),
    "cerebellum": ([5], [7, 8, 46, 47, 172]),
    "cortex": ([2], CORTEX),
    "deep grey": ([6], DEEP_GREY),
    "ventricles": ([4], [4, 43, 5, 44, 14, 15]),
    "brain stem": ([7], [16]),
}
TEMPLATES = {"CSF": ([1, 4], [1]), "grey": ([2, 6], [2]), "white": ([3], [3])}
OASIS = {"cortex": ([2], CORTEX)}
IXI = {"brain": (range(2, 8), range(2, 256)), "brain and fluid": (range(1, 8), range(1, 256))}


def scores(model, case, classes, images=None, is_within_labels=False):
    result, truth = model.segment(images or case.images), in_ras(case.labels["label"]).round()
    mask = np.asarray(nib.as_closest_canonical(result.mask).dataobj) * (truth > 0 if is_within_labels else 1)
    if result.status != "ok":
        print(f"  {case.id}: {'; '.join(result.notes)}")
    return [dice(np.isin(mask, ours), np.isin(truth, theirs)) for ours, theirs in classes.values()]


def report(title, classes, rows):
    parts = [
        f"{name} {row.mean():.3f} ({row.min():.3f})" for name, row in zip(classes, np.transpose(rows), strict=True)
    ]
    print(f"{title}, mean (worst): {', '.join(parts)}; by case {np.mean(rows, 1).round(3).tolist()}", flush=True)


def report_on_infants(model, title, cases, classes, folder, **options):
    for names in (["T1", "T2"], ["T2"], ["T1"]):
        rows = [scores(model, case, classes, {name: case.images[name] for name in names}, **options) for case in cases]
        report(f"{title}, {'+'.join(names)}", classes, rows)
    rng, rows, figures = np.random.default_rng(0), [], []
    prepare = Compose([LoadScand(["T1", "T2"], any_contrasts=True), ExtractBraind()])
    for case in cases:
        t1, t2 = (nib.as_closest_canonical(nib.load(case.images[name])) for name in ("T1", "T2"))
        voxels, grid, movement = moved(t2.get_fdata(), t2.affine, 20, 15, rng)
        images = {"T1": case.images["T1"], "T2": save(folder / "moved.nii", voxels, grid)}
        rows.append(scores(model, case, classes, images, **options))
        loaded, fixed = prepare({"image": [images["T1"], images["T2"]]}), t1.get_fdata()
        began = time.perf_counter()
        ours = AlignContrastsd()(loaded)["movements"]["T2"]
        halfway = time.perf_counter()
        theirs = itk_movement(fixed, t1.affine, voxels, grid)
        seconds = halfway - began, time.perf_counter() - halfway
        # Some real pairs are out of register to begin with. A header shifted by 5 mm has that measured too.
        aside = nib.affines.from_matvec(np.eye(3), (5, 0, 0))
        shifted = save(folder / "aside.nii", t2.get_fdata(), aside @ t2.affine)
        at_first = np.linalg.solve(
            aside, AlignContrastsd()(prepare({"image": [images["T1"], shifted]}))["movements"]["T2"]
        )
        pairs = (ours, movement), (theirs, movement), (at_first, np.eye(4)), (ours, movement @ at_first)
        figures.append([*(mean_gap_mm(*pair, fixed > 0, t1.affine) for pair in pairs), *seconds])
    report(f"{title}, T2 moved by 20 mm and 15°", classes, rows)
    titles = "our error", "ITK's", "the pair's own misalignment", "our error beyond that", "our seconds", "ITK's"
    for name, values in zip(titles, np.transpose(figures), strict=True):
        print(f"  {name}: mean {values.mean():.2f}, by case {values.round(2).tolist()}")


def not_a_brain(image, rng):
    """From an RAS array."""
    x, y, z = np.argwhere(image > image.mean()).mean(0).astype(int)
    blanked = image.copy()
    blanked[:x] = 0
    return {
        "left half": image[:x],
        "right half, the rest blank": blanked,
        "front half": image[:, y:],
        "top half": image[:, :, z + image.shape[2] // 10 :],
        "lower half": image[:, :, : z + image.shape[2] // 10],
        "upside down": image[:, :, ::-1],
        "noise": rng.rayleigh(image.mean(), image.shape),
    }


def report_on_checks(model, title, cases):
    rng, passed = np.random.default_rng(0), {}
    for case in cases:
        name, path = next(iter(case.images.items()))
        scan = nib.as_closest_canonical(nib.load(path))
        for form, voxels in not_a_brain(scan.get_fdata(dtype=np.float32), rng).items():
            try:
                is_ok = model.segment({name: nib.Nifti1Image(voxels.astype(np.float32), scan.affine)}).status == "ok"
            except Refusal:
                is_ok = False
            passed[form] = passed.get(form, 0) + is_ok
    print(f"{title}, ok of {len(cases)} though damaged: {passed}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("neonates", "templates", "oasis", "ixi", "ckpt_dir"):
        parser.add_argument(f"--{name}", type=Path)
    arguments = parser.parse_args()
    model = neurobundles.load("brain_tissue", arguments.ckpt_dir)
    with tempfile.TemporaryDirectory() as folder:
        if arguments.neonates:
            report_on_infants(model, "neonates", find_cases(arguments.neonates), NEONATES, Path(folder))
            report_on_checks(model, "neonates", find_cases(arguments.neonates))
        if arguments.templates:
            cases = find_cases(arguments.templates)
            report_on_infants(model, "templates", cases, TEMPLATES, Path(folder), is_within_labels=True)
    if arguments.oasis:
        report("OASIS", OASIS, [scores(model, case, OASIS) for case in find_cases(arguments.oasis)])
    if arguments.ixi:
        held_out = held_out_ixi(find_cases(arguments.ixi), "test")
        report("IXI", IXI, [scores(model, case, IXI) for case in held_out])
        report_on_checks(model, "IXI", held_out)


if __name__ == "__main__":
    main()
