import numpy as np
import pytest
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation

from neurobundles.networks.dense3d import DenseSeg
from neurobundles.networks.dilated import DilatedTriplanar
from neurobundles.training.sizes import step_size
from neurobundles.transforms import crops
from neurobundles.transforms.crops import CropSampler
from neurobundles.transforms.region import framed
from neurobundles.transforms.samplers import IGNORED, Sampler
from tests.helpers import described

TISSUES = {"a": 1, "b": 2}


def striped(across=1, shape=(30, 26, 22)):
    """Two contrasts that tell the class, in bands across one axis."""
    label = (1 + torch.from_numpy(np.indices(shape)[across]) * 2 // shape[across]).to(torch.uint8)[None]
    image = framed(torch.cat([label - 1.5, 1.5 - label, torch.ones_like(label)]), [-4, -3, 0])
    return {"image": image, "label": framed(label, [0])}


def sampler_of(case, architecture=DenseSeg, tile=16, augment=True, classes=TISSUES, alone=False, **options):
    network = described(architecture, channels=2, classes=classes, **options)
    network.description = network.description.with_inference(single_contrasts=alone)
    return CropSampler(augment, dataset=[case], network=network, device="cpu", seed=0, batch_size=8, tile=tile)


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
    np.testing.assert_array_equal(classes[0], np.where(expected == 0, outside, expected))


@pytest.mark.parametrize(("architecture", "tile", "context"), [(DenseSeg, 16, 0), (DilatedTriplanar, 8, 33)])
def test_classes_stay_on_their_voxels_in_every_pose(monkeypatch, architecture, tile, context):
    monkeypatch.setattr(crops.Scanners, "__call__", lambda _, images, *__: images)
    case = striped()
    for volume in (case["image"][:2], case["label"]):
        volume[:, 8:12], volume[:, 20:24] = volume[:, 8:12].flip(2), volume[:, 20:24].flip(2)  # so a mirror shows
    sampler = sampler_of(case, architecture, tile)
    assert sampler.may_mirror
    for step in range(3):
        images, classes = sampler.batch(step)
        middle = images[(slice(None), 0, *[slice(context, context + tile)] * 3)]
        is_pure = (middle.abs() - 0.5).abs() < 1e-4
        assert is_pure.any()
        assert ((middle > 0) == (classes == 2))[is_pure].float().mean() > 0.999


def test_classes_that_belong_to_a_side_are_never_mirrored():
    assert sampler_of(striped()).may_mirror
    assert not sampler_of(striped(), classes={"left": 1, "right": 2}).may_mirror
    sampler = sampler_of(striped(across=0))
    assert not sampler.may_mirror
    for classes in torch.cat([sampler.batch(step)[1] for step in range(5)]):
        first, second = (torch.nonzero(classes == number)[:, 0].float().mean() for number in (1, 2))
        assert not first > second


def test_without_augmentation_batches_are_the_plain_samplers():
    sampler = sampler_of(striped(), augment=False)
    assert all(map(torch.equal, sampler.batch(3), Sampler.batch(sampler, 3)))


@pytest.mark.parametrize("augment", [False, True])
@pytest.mark.parametrize("alone", [False, True])
def test_a_contrast_is_left_out_only_for_a_model_that_is_to_take_each_alone(augment, alone):
    sampler = sampler_of(striped(), augment=augment, alone=alone)
    is_missing = torch.cat([sampler.batch(step)[0].flatten(2).eq(0).all(2) for step in range(25)])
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
    network = described(DenseSeg)
    network.description.profiles.append({"extent_mm": [8, extent_mm, 9]})
    assert step_size(network, device, *given, {"crop": 32, "batch": 2}, {"crop": 64, "batch": 4}) == expected
