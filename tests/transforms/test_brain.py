from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage

from neurobundles.data.case import Scan
from neurobundles.data.geometry import Grid
from neurobundles.data.phantoms import tissue_phantom
from neurobundles.data.reading import Volume
from neurobundles.transforms.brain import extract_brain
from neurobundles.transforms.likeness import judge_scan, judge_volumes, profile_of
from neurobundles.transforms.region import resample

SIZE = 48
T1, T2 = (image.astype(np.float32) for image in tissue_phantom(9, SIZE).images.values())
NOISE = np.random.default_rng(0).normal(size=T1.shape).astype(np.float32)


def brain_of(*channels, mm=(128 / SIZE,) * 3, mask=None):
    grid = Grid(channels[0].shape, np.diag([*mm, 1.0]))
    return extract_brain(Scan(Volume(Path("scan"), channels[0][..., None], grid), list(channels), mask))


def with_voxel(image, place, value):
    image = image.copy()
    image[place] = value
    return image


def test_each_contrast_is_z_scored_by_the_brain_and_so_is_empty_space():
    brain = brain_of(T1, T2 * 1000)
    for channel, raw in zip(brain.image, (T1, T2), strict=True):
        np.testing.assert_allclose(channel, ((raw - raw[T1 > 0].mean()) / raw[T1 > 0].std())[brain.box], atol=1e-3)


@pytest.mark.parametrize(
    "image",
    [
        T1 * 1000,
        T1 + 50,
        T1 + 0.5 * NOISE * (T1 == 0),
        with_voxel(T1, (24, 30, 24), 1e7),
        with_voxel(T1, (0, 0, 0), 1e7),
    ],
    ids=["scaled", "offset", "noisy background", "hot voxel", "hot voxel in the air"],
)
def test_intensity_quirks_leave_the_brain_as_it_is(image):
    clean, brain = brain_of(T1), brain_of(image)
    assert brain.box == clean.box
    assert np.quantile(np.abs(brain.image - clean.image), 0.999) < 0.02


def test_a_mask_removes_the_skull():
    np.testing.assert_allclose(
        brain_of(T1 + 300 * (T1 == 0) * ndimage.binary_dilation(T1 > 0), mask=T1 > 0).image, brain_of(T1).image
    )


@pytest.fixture(scope="module")
def training():
    return [profile_of(brain_of(*tissue_phantom(seed, SIZE).images.values())) for seed in range(5)]


SCALP = ndimage.binary_dilation(np.pad(T1, 12) > 0, iterations=10) * (np.pad(T1, 12) == 0) * np.float32(400)


@pytest.mark.parametrize(
    ("brain", "kind", "cause"),
    [
        (lambda: brain_of(T2, T1), "faults", "T1 and T2 look swapped"),
        (lambda: brain_of(T1, T2[::-1, ::-1]), "faults", "T2 is not aligned"),
        (lambda: brain_of(np.pad(T1, 12) + SCALP, np.pad(T2, 12) + SCALP), "faults", "whole head"),
        (lambda: brain_of((500 + 90 * NOISE) * (T1 > 0), T2), "faults", "is noise"),
        (lambda: brain_of(T1, T2, mm=[0.003] * 3), "faults", "its voxels are 0.003"),
        (lambda: brain_of(T1[:24], T2[:24]), "doubts", "it fills"),
        (lambda: brain_of(T1[..., ::3], T2[..., ::3], mm=[2.67, 2.67, 8]), "doubts", "its voxels are"),
    ],
)
def test_wrong_content_is_noticed(training, brain, kind, cause):
    assert cause in " ".join(getattr(judge_scan(profile_of(brain()), training, ["T1", "T2"]), kind))


def test_a_usual_scan_passes_and_a_tilted_one_is_doubted(training):
    profile = profile_of(brain_of(T1, T2))
    assert vars(judge_scan(profile, training, ["T1", "T2"])) == {"faults": [], "doubts": []}
    assert "tilted by 35°" in judge_scan(profile | {"tilt_degrees": 35}, training, ["T1", "T2"]).doubts[0]


def test_impossible_results_are_noticed():
    training = [{"class_mm3": {"left": 3000, "right": 3200}}]
    assert judge_volumes({"left": 0, "right": 0}, training).faults
    assert judge_volumes({"left": 0, "right": 3000}, training).doubts == [
        "left is 0 mm³; in training it was 3,000 to 3,000"
    ]


@pytest.mark.parametrize("shape", [(20, 24, 28), (5, 24, 7)])
def test_resampling_keeps_a_ramp_in_place(shape):
    def ramp(sides):
        x, y, z = torch.meshgrid(*((torch.arange(side) + 0.5) / side for side in sides), indexing="ij")
        return (x + 2 * y + 4 * z)[None]

    torch.testing.assert_close(
        resample(ramp((10, 12, 14)), shape)[0, 1:-1, 1:-1, 1:-1], ramp(shape)[0, 1:-1, 1:-1, 1:-1]
    )
