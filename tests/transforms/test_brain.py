from pathlib import Path

import numpy as np
import pytest
import torch
from nibabel.affines import apply_affine
from scipy import ndimage

from neurobundles.data.case import Case
from neurobundles.data.geometry import Grid
from neurobundles.data.phantoms import tissue_phantom
from neurobundles.data.reading import Volume
from neurobundles.data.scan import Scan
from neurobundles.transforms.brain import empty_level
from neurobundles.transforms.grids import affine_of, box_within, placed_like, resample
from neurobundles.transforms.preprocessing import ToModelGridd, z_scored_brain

SIZE = 48
OTHERS = ((1, 2), (0, 2), (0, 1))
T1, T2 = (image.astype(np.float32) for image in tissue_phantom(9, SIZE).images.values())
NOISE = np.random.default_rng(0).normal(size=T1.shape).astype(np.float32)


def brain_of(*channels, mm=(128 / SIZE,) * 3, mask=None, clip_outliers=True):
    grid = Grid(channels[0].shape, np.diag([*mm, 1.0]))
    scan = Scan(Volume(Path("scan"), channels[0][..., None], grid), list(channels), mask)
    return z_scored_brain(Case("a", {}), scan, clip_outliers)


def box_of(brain):
    return box_within(brain["image"], brain["grid"].ras_affine)


def with_voxel(image, place, value):
    image = image.copy()
    image[place] = value
    return image


def test_each_contrast_is_z_scored_by_the_brain_and_so_is_empty_space():
    brain = brain_of(T1, T2 * 1000)
    for channel, raw in zip(brain["image"].numpy(), (T1, T2), strict=True):
        np.testing.assert_allclose(channel, ((raw - raw[T1 > 0].mean()) / raw[T1 > 0].std())[box_of(brain)], atol=1e-3)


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
    assert box_of(brain) == box_of(clean)
    assert np.quantile(np.abs(brain["image"].numpy() - clean["image"].numpy()), 0.999) < 0.02


def test_a_mask_removes_the_skull():
    np.testing.assert_allclose(
        brain_of(T1 + 300 * (T1 == 0) * ndimage.binary_dilation(T1 > 0), mask=T1 > 0)["image"], brain_of(T1)["image"]
    )


def test_outliers_stay_if_asked():
    hot = with_voxel(T1, (24, 30, 24), 1e4)
    assert brain_of(hot)["image"].max() < 10 < 20 < brain_of(hot, clip_outliers=False)["image"].max()


@pytest.mark.parametrize(
    "rescale",
    [
        lambda x: (x - x.mean()) / x.std(),
        lambda x: 2 * x / x.max() - 1,
        lambda x: x + 80,
        lambda x: np.pad(x[1:] + 500, [(1, 0), (0, 0), (0, 0)]),
    ],
)
def test_a_shifted_head_in_noisy_air_is_the_plain_one(rescale):
    head = np.hypot(np.pad(T1, 6) + 30 * np.pad(NOISE, 6, "wrap"), 30 * np.pad(NOISE[::-1], 6, "wrap"))
    plain, shifted = brain_of(head), brain_of(rescale(head))
    middle = (0, *[slice(20, 40)] * 3)
    ratios = [(case["image"][middle] - case["background"][0]).numpy() for case in (plain, shifted)]
    np.testing.assert_allclose(*(ratio / ratio.mean() for ratio in ratios), atol=0.01)


def test_a_z_scored_crop_has_no_air_to_go_by():
    crop = T1[14:34, 20:40, 14:34]
    assert empty_level((crop - crop.mean()) / crop.std()) == (0, 0)


def test_every_volume_lies_where_its_affine_says():
    """A ramp of world coordinates must still hold them after cropping and resampling."""
    brain = brain_of(T1, mm=(2, 3, 2.5))
    voxels = np.moveaxis(np.indices(brain["image"].shape[1:]), 0, 3)
    world = torch.from_numpy(apply_affine(affine_of(brain["image"]), voxels)).float().movedim(3, 0)
    assert world[:, 0, 0, 0].tolist() == [
        mm * np.flatnonzero(T1.any(axes))[0] for mm, axes in zip((2, 3, 2.5), OTHERS, strict=True)
    ]
    case = brain | {"image": placed_like(world, brain["image"]), "background": np.zeros(3)}
    image = ToModelGridd([1.5, 1.5, 1.5])(case)["image"]
    np.testing.assert_allclose(image[:, 20, 30, 25], apply_affine(affine_of(image), [20, 30, 25]), atol=1e-3)


@pytest.mark.parametrize("shape", [(20, 24, 28), (5, 24, 7)])
def test_resampling_keeps_a_ramp_in_place(shape):
    def ramp(sides):
        x, y, z = torch.meshgrid(*((torch.arange(side) + 0.5) / side for side in sides), indexing="ij")
        return (x + 2 * y + 4 * z)[None]

    torch.testing.assert_close(
        resample(ramp((10, 12, 14)), shape)[0, 1:-1, 1:-1, 1:-1], ramp(shape)[0, 1:-1, 1:-1, 1:-1]
    )
