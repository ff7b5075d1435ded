import pytest
import torch
from monai.transforms import RandFlipd
from torch.nn import functional as F

from neurobundles.methods.dilated.sampler import SlicesThenTiles
from neurobundles.networks.dilated import PLANE, VARIANTS, DilatedTriplanar
from neurobundles.networks.views import crop_view, thin_axis_first
from neurobundles.sampling.crops import CropSampler, ScannerEffects
from neurobundles.training.budget import Budget
from tests.helpers import TINY, run, untrained, weights_of
from tests.sampling.test_crops import BOTH, striped

SMALL = {"batch_size": 2, "crop_size": 6, "views": DilatedTriplanar().views}


def with_frozen_norms(network):
    for module in network.modules():
        module.training = not isinstance(module, torch.nn.BatchNorm3d | torch.nn.Dropout)
    return network


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_planes_own_scores_average_to_the_networks(variant):
    network = with_frozen_norms(untrained(DilatedTriplanar, variant=variant))
    network.classifier.weight.data[:, 96:] = 0
    block = torch.randn(1, 1, *[PLANE + 2] * 3)
    slices = [thin_axis_first(crop_view(block, network.views[axis], PLANE), axis) for axis in range(3)]
    alone = network(torch.cat([planes.transpose(0, 2) for planes in slices])).chunk(3)
    mean = sum(scores.transpose(0, 2).movedim(2, 2 + axis) for axis, scores in enumerate(alone)) / 3
    torch.testing.assert_close(mean, network(block), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("across", range(3))
def test_a_slice_has_its_planes_axes_and_its_classes_stay_on_their_voxels(monkeypatch, across):
    monkeypatch.setattr(ScannerEffects, "__call__", lambda _, images, *__: images)
    sampler = SlicesThenTiles([striped(across)], Budget(), 0.8, mirror=True, **SMALL)
    images, classes = (torch.stack([sampler.batch(step)[key] for step in range(6)], 1) for key in BOTH)
    middle, classes = images[:, :, 0, 0, 33:-33, 33:-33], classes[:, :, 0, 0]
    is_pure = (middle.abs() - 0.5).abs() < 1e-4
    assert ((middle > 0) == (classes == 2))[is_pure].float().mean() > 0.999
    edges = [
        [(plane.diff(dim=axis).abs() == 1).float().mean() for axis in (2, 3)] for plane in classes.chunk(3)
    ]  # between the two classes, along each plane's rows and columns
    for plane in {0, 1, 2} - {across}:
        along = int(across > 3 - plane - across)
        assert edges[plane][along] > 3 * edges[plane][1 - along]


def test_tiles_follow_the_slices_and_are_all_that_random_transforms_get():
    budget, cases = Budget(), [striped()]
    sampler = SlicesThenTiles(cases, budget, 0.8, **SMALL)
    flipping = SlicesThenTiles(cases, budget, 0.8, random_transforms=[RandFlipd(BOTH)], **SMALL)
    assert [one.batch(0)["label"].shape for one in (sampler, flipping)] == [(12, 1, 1, 12, 12), (2, 1, 6, 6, 6)]
    budget.advance(8, 10, seconds=1)
    torch.testing.assert_close(sampler.batch(8), CropSampler(cases, **SMALL).batch(8))


def test_a_cube_that_has_no_statistics_passes_its_input_on_and_adds_nothing():
    torch.manual_seed(0)
    network, cube = DilatedTriplanar(identity_start=True).eval(), torch.randn(4, 2, 26, 26, 26)
    features = network.branches[3](cube)
    assert 0.2 < features.std() / network.branches[3][0](cube).std() < 5
    assert not F.conv3d(features, network.classifier.weight[:, 96:]).any()


def test_the_cube_learns_in_a_runs_last_steps_and_throughout_fine_tuning(tmp_path, tissue_data):
    def cube_share(name, **settings):
        settings |= {"dataset_dir": tissue_data, "ckpt_dir": tmp_path / name, "fold": "all", "max_epochs": 1}
        run("dilated", "train", **TINY["dilated"] | {"steps_per_epoch": 6} | settings)
        return weights_of(tmp_path / name / "model.pt")["classifier.weight"][:, 96:]

    assert not cube_share("slices", slices_until=1).any()
    assert cube_share("usual").any()
    assert cube_share("tuned", slices_until=1, init_from=tmp_path / "slices").any()
