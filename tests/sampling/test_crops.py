import numpy as np
import pytest
import torch
from monai import transforms as T
from scipy import ndimage
from scipy.spatial.transform import Rotation

from neurobundles.data.errors import Refusal
from neurobundles.model.metadata import ModelMetadata
from neurobundles.networks.dense3d import DenseSeg
from neurobundles.networks.dilated import DilatedTriplanar
from neurobundles.sampling import crops
from neurobundles.sampling.batches import IGNORED
from neurobundles.sampling.crops import CropSampler
from neurobundles.sampling.stratified import StratifiedSampler
from neurobundles.training.patch_plan import PatchPlan, plan_patches
from neurobundles.transforms.grids import padded

BOTH = ["image", "label"]


def striped(across=1, shape=(30, 26, 22)):
    """Two contrasts that tell the class, in bands across one axis."""
    label = (1 + torch.from_numpy(np.indices(shape)[across]) * 2 // shape[across]).to(torch.uint8)[None]
    image = padded(torch.cat([label - 1.5, 1.5 - label]), [-4, -3])
    return {"image": image, "label": padded(label, [0]), "mask": padded(label > 0, [0])}


def sampler_of(case, architecture=DenseSeg, tile=16, **options):
    return CropSampler([case], 8, tile, views=getattr(architecture(), "views", None), **options)


@pytest.mark.parametrize(("architecture", "tile", "context"), [(DenseSeg, 16, 0), (DilatedTriplanar, 5, 33)])
def test_a_posed_crop_is_scipys(architecture, tile, context):
    case, corner = striped(), np.array([9, 11, -2])
    case["image"][:2, 1:-1, 1:-1, 1:-1].normal_(generator=torch.Generator().manual_seed(0))
    pose = 1.1 * Rotation.from_rotvec([0.2, -0.1, 0.25]).as_matrix()
    images, classes = sampler_of(case, architecture, tile).crops(np.array([0]), corner[None], pose[None])

    def read(volume, side):
        offset = corner + (tile - 1) / 2 - pose.sum(1) * (side - 1) / 2
        return ndimage.affine_transform(volume.double().numpy(), pose, offset, (side,) * 3, order=1, mode="nearest")

    np.testing.assert_allclose(images[0, 1], read(case["image"][1], tile + 2 * context), atol=1e-3)
    expected = np.argmax([read(case["label"][0] == number, tile) for number in range(3)], axis=0)
    outside = IGNORED if context else 0
    np.testing.assert_array_equal(classes[0, 0], np.where(expected == 0, outside, expected))


@pytest.mark.parametrize(("architecture", "tile", "context"), [(DenseSeg, 16, 0), (DilatedTriplanar, 8, 33)])
@pytest.mark.parametrize("added", [[], [T.RandFlipd(BOTH, 0.5, 1), T.RandRotate90d(BOTH, 0.5)]])
def test_classes_stay_on_their_voxels_in_every_pose(monkeypatch, architecture, tile, context, added):
    monkeypatch.setattr(crops.ScannerEffects, "__call__", lambda _, images, *__: images)
    case = striped()
    for volume in (case["image"][:2], case["label"]):
        volume[:, 8:12], volume[:, 20:24] = volume[:, 8:12].flip(2), volume[:, 20:24].flip(2)  # so a mirror shows
    sampler = sampler_of(case, architecture, tile, mirror=True, random_transforms=added)
    for step in range(3):
        images, classes = sampler.batch(step).values()
        middle = images[(slice(None), 0, *[slice(context, context + tile)] * 3)]
        is_pure = (middle.abs() - 0.5).abs() < 1e-4
        assert is_pure.any()
        assert ((middle > 0) == (classes[:, 0] == 2))[is_pure].float().mean() > 0.999


@pytest.mark.parametrize("mirror", [False, True])
def test_crops_are_mirrored_only_if_allowed(mirror):
    sampler, is_mirrored = sampler_of(striped(across=0), mirror=mirror), []
    for classes in torch.cat([sampler.batch(step)["label"][:, 0] for step in range(5)]):
        first, second = (torch.nonzero(classes == number)[:, 0].float().mean() for number in (1, 2))
        is_mirrored.append(first > second)
    assert any(is_mirrored) == mirror


def test_random_transforms_run_anew_for_every_sample_and_alike_for_a_step():
    sampler = sampler_of(striped(), augment=False, random_transforms=[T.RandShiftIntensityd("image", 0.4, prob=1)])
    batches = [sampler.batch(step)["image"] for step in (0, 1, 0)]
    assert len(torch.cat(batches[:2])[:, 0].flatten(1).amin(1).remainder(0.5).unique()) == 16
    assert torch.equal(batches[0], batches[2])


def test_a_random_crop_gets_whole_volumes_and_an_interpolated_label_is_refused():
    cropper = T.RandCropByPosNegLabeld(BOTH, "label", (24, 8, 8), num_samples=2)
    batch = sampler_of(striped(), random_transforms=[cropper]).batch(0)
    assert (batch["image"].shape, batch["label"].shape) == ((16, 2, 24, 8, 8), (16, 1, 24, 8, 8))
    with pytest.raises(Refusal, match="mode nearest"):
        sampler_of(striped(), random_transforms=[T.RandRotated(BOTH, 0.5, prob=1)]).batch(0)


def test_without_augmentation_batches_are_the_plain_samplers():
    sampler = sampler_of(striped(), augment=False)
    assert all(map(torch.equal, sampler.batch(3).values(), StratifiedSampler.batch(sampler, 3).values()))


@pytest.mark.parametrize("augment", [False, True])
@pytest.mark.parametrize("alone", [False, True])
def test_a_contrast_is_left_out_only_for_a_model_that_is_to_take_each_alone(augment, alone):
    sampler = sampler_of(striped(), augment=augment, single_contrasts=alone)
    is_missing = torch.cat([sampler.batch(step)["image"].flatten(2).eq(0).all(2) for step in range(25)])
    assert is_missing.float().mean(0).tolist() == pytest.approx([0.1 * alone] * 2, abs=0.05)
    assert not is_missing.all(1).any()


@pytest.mark.parametrize(
    ("device", "extent_mm", "given", "expected"),
    [
        ("cpu", 150, (None, None), (32, 2)),
        ("cuda:1", 150, (None, None), (64, 4)),
        ("cuda", 40, (None, None), (48, 4)),
        ("cpu", 10, (None, None), (16, 2)),
        ("cpu", 10, (96, 3), (96, 3)),
    ],
)
def test_a_step_suits_the_device_and_the_data_unless_it_is_given(device, extent_mm, given, expected):
    metadata = ModelMetadata("", {}, [], {}, [1.0] * 3, fingerprints=[{"extent_mm": [8, extent_mm, 9]}])
    usual = {"crop": 32, "batch": 2}, {"crop": 64, "batch": 4}
    assert plan_patches(metadata, device, *given, *usual, multiple=16) == PatchPlan(*expected)
