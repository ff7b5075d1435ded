"""`make other-scanners`: the Dice that infant models lose when their test cases are changed as another site would.

The changes work on whole scans, by MONAI, SciPy and formulas that the training augmentation does not use.
"""

import argparse
import tempfile
from pathlib import Path

import monai.transforms as T
import nibabel as nib
import numpy as np
from scipy import ndimage

from neurobundles.data.finding import find_cases
from neurobundles.model.storage import read_metadata
from tests.benchmarks.race import numbered
from tests.benchmarks.scoring import bundle_masks, mean_dice
from tests.helpers import save, table

CONTRASTS = ("T1", "T2")
BUNDLE_OF = {"DenseSeg": "dense3d", "DilatedTriplanar": "dilated"}


def bias(image, brain, seed):
    """A cubic polynomial that spans 0.8 to 1.25 within the brain."""
    field = T.RandBiasField(3, (-1, 1), prob=1).set_random_state(seed)(np.ones((1, *image.shape), np.float32))
    logarithm = np.log(np.asarray(field[0]))
    return image * 0.8 * (1.25 / 0.8) ** ((logarithm - logarithm[brain].min()) / np.ptp(logarithm[brain]))


def contrast(image, brain, seed):
    """An S-curve on one contrast, and a gamma of 0.7 on the other."""
    if seed % 2:
        return np.asarray(T.AdjustContrast(0.7)(image[None])[0])
    middle = image[brain].mean()
    return middle * (1 + np.tanh(1.5 * (image / middle - 1)) / np.tanh(1.5))


def blur(image, brain, seed):
    """A Hann window over k-space, which is 2 voxels wide at half its height."""
    spectrum = np.fft.fftn(image)
    for axis, side in enumerate(image.shape):
        np.moveaxis(spectrum, axis, -1)[...] *= np.cos(np.pi * np.fft.fftfreq(side)) ** 2
    return np.abs(np.fft.ifftn(spectrum))


def noise(image, brain, seed):
    """Rician, at a signal-to-noise ratio of 20."""
    change = T.RandRicianNoise(1, std=float(image[brain].mean()) / 20, sample_std=False).set_random_state(seed)
    return np.asarray(change(image[None].copy())[0])


def thick_slices(image, brain, seed):
    """Axial slices of 2 voxels, brought back by cubic splines."""
    even = image[..., : image.shape[2] // 2 * 2]
    back = ndimage.zoom((even[..., ::2] + even[..., 1::2]) / 2, (1, 1, 2), grid_mode=True, mode="nearest")
    return np.pad(back, [(0, 0), (0, 0), (0, image.shape[2] % 2)])


# The changes to each contrast, and the factor on the head's size.
SITES = {
    "unchanged": ([], 1),
    "bias field": ([bias], 1),
    "contrast": ([contrast], 1),
    "blur": ([blur], 1),
    "noise": ([noise], 1),
    "thick slices": ([thick_slices], 1),
    "smaller": ([], 0.9),
    "larger": ([], 1.1),
    "all but blur, larger": ([bias, contrast, thick_slices, noise], 1.1),
}


def write_site(cases, site, folder):
    changes, size = SITES[site]
    scans = {}
    for number, case in enumerate(cases):
        loaded = [nib.as_closest_canonical(nib.squeeze_image(nib.load(path))) for path in case.files_for(CONTRASTS)]
        brain, name = loaded[0].get_fdata() != 0, f"site{list(SITES).index(site)}-case{number}"
        for index, one in enumerate(loaded):
            image = one.get_fdata(dtype=np.float32)
            for change in changes:
                image = change(image, brain, 3 * number + index)
            voxels, affine = (
                (np.maximum(image, 1e-3) * brain).astype(np.float32),
                one.affine @ np.diag([size] * 3 + [1]),
            )
            scans.setdefault(name, []).append(save(folder / f"{name}-{CONTRASTS[index]}.nii", voxels, affine))
    return scans


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--test", required=True, help="the numbers that the held-out cases' ids end in, as 4,8")
    arguments = parser.parse_args()
    cases = numbered(find_cases(arguments.data.resolve()), arguments.test)
    with tempfile.TemporaryDirectory() as name:
        sites = {site: write_site(cases, site, Path(name)) for site in SITES}
        scans = {case: files for site in sites.values() for case, files in site.items()}
        for number, model in enumerate(arguments.models):
            bundle, out = BUNDLE_OF[read_metadata(model / "model.pt").architecture], Path(name, f"masks{number}")
            masks = bundle_masks(bundle, model, scans, CONTRASTS, out)
            flagged = {row["case"] for row in table(out / "volumes.csv") if row["status"] != "ok"}
            dice = {
                site: np.mean([mean_dice(masks[id_], c.labels["label"]) for id_, c in zip(ids, cases, strict=True)])
                for site, ids in sites.items()
            }
            print(model)
            for site, score in dice.items():
                loss, flags = dice["unchanged"] - score, len(flagged & sites[site].keys())
                print(f"  {site:22} Dice {score:.4f}, loss {loss:7.4f}, {flags} flagged", flush=True)


if __name__ == "__main__":
    main()
