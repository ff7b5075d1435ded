"""How much of a simulated loss of one hippocampus's volume the ready model measures, in real scans.

python -m tests.benchmarks.atrophy IXI --ixi test --labels 48,47; or OASIS --labels 17,53
"""

import argparse
import logging
from itertools import product
from pathlib import Path

import nibabel as nib
import numpy as np

import neurobundles
from neurobundles.data.finding import find_cases
from tests.atrophy import KINDS, Structure
from tests.benchmarks.scoring import held_out_ixi

LOSSES = (0.1, 0.3, 0.5)
FLUID = 0.35  # of the hippocampus's intensity, as the ventricles have it in these scans
SIDES = ("left", "right")


def outcomes(model, case, side, value):
    """For each kind and loss: the loss measured on that side and on the other, and whether the case is not `ok`."""
    image, label = (nib.as_closest_canonical(nib.load(path)) for path in (case.path, case.labels["label"]))
    voxels, inside = image.get_fdata(dtype=np.float32), np.asarray(label.dataobj) == value
    structure = Structure(voxels, inside, nib.affines.voxel_sizes(image.affine), FLUID * np.median(voxels[inside]))
    sound = model.segment(image).volumes_mm3
    for kind, loss in product(KINDS, LOSSES):
        try:
            result = model.segment(nib.Nifti1Image(kind(structure, loss), image.affine))
        except neurobundles.Refusal:
            yield np.nan, np.nan, True
            continue
        lost = [1 - result.volumes_mm3[name] / sound[name] for name in (SIDES[side], SIDES[1 - side])]
        yield *lost, result.status != "ok"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--labels", required=True, help="the values of left and right")
    parser.add_argument("--ixi", choices=("val", "test"), help="the IXI heads that the ready model held out")
    parser.add_argument("--ckpt_dir")
    arguments = parser.parse_args()
    cases, values = find_cases(arguments.data.resolve()), [int(value) for value in arguments.labels.split(",")]
    cases = held_out_ixi(cases, arguments.ixi) if arguments.ixi else cases
    model = neurobundles.load("hippocampus", arguments.ckpt_dir)
    logging.disable(logging.WARNING)
    found = np.array([list(outcomes(model, case, n % 2, values[n % 2])) for n, case in enumerate(cases)])
    print(f"{len(cases)} heads, in %: true loss; measured mean, least and most; on the other side; not ok")
    for (kind, loss), (own, other, is_doubted) in zip(product(KINDS, LOSSES), found.transpose(1, 2, 0), strict=True):
        measured = "".join(f"{100 * summary(own):6.1f}" for summary in (np.nanmean, np.nanmin, np.nanmax))
        print(f"{kind.__name__:8}{100 * loss:4.0f}{measured}{100 * np.nanmean(other):7.1f}{is_doubted.sum():4.0f}")


if __name__ == "__main__":
    main()
