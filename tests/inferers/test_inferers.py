import itertools

import pytest
import torch
from monai.networks.nets import SegResNet

from neurobundles.inferers import windows
from neurobundles.inferers.voxelwise import VoxelwiseInferer
from neurobundles.inferers.windows import WindowInferer
from neurobundles.methods.dilated.inferer import DilatedInferer
from neurobundles.methods.hippocampus_patch.inferer import PatchInferer
from neurobundles.networks.dense3d import DenseSeg
from neurobundles.networks.dilated import DilatedTriplanar
from neurobundles.networks.ensemble import Ensemble
from neurobundles.networks.fusing import FusedCopies
from neurobundles.networks.patch_cnn import PatchCNN
from neurobundles.runtime import compute_type
from neurobundles.transforms.grids import crop
from neurobundles.transforms.preprocessing import MASK_META
from tests.helpers import preprocessed, untrained


def shares(logits):
    return logits.as_subclass(torch.Tensor).softmax(1)


def assert_agree(first, second):
    first, second = shares(first), shares(second)
    assert first[0, 1:].std() > 0.01  # neither flat nor empty
    torch.testing.assert_close(first, second, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        {"variant": "stacked", "patch_size": 11, "slices": 4},
        {"variant": "stacked", "patch_size": 12, "slices": 1, "coordinates": True},
        {"variant": "triplanar", "patch_size": 9},
        {"variant": "triplanar", "patch_size": 12},
        {"variant": "triplanar", "patch_size": 11, "scales": [1, 2, 3], "coordinates": True},
        {"variant": "3d", "patch_size": 10},
        {"variant": "3d", "patch_size": 11, "coordinates": True},
    ],
    ids=str,
)
@pytest.mark.parametrize(("shape", "spectra_bytes"), [((7, 4, 6), 10**9), ((2, 41, 3), 10**9), ((7, 4, 6), 250_000)])
def test_dense_patch_labelling_is_patch_by_patch(options, shape, spectra_bytes):
    network, volume = untrained(PatchCNN, channels=2, **options), preprocessed(shape, channels=2)
    network.atlas.uniform_(), network.log_prior_ratio.normal_(), network.hidden.bias.data.normal_()
    dense = PatchInferer(precision="fp32", prior_correction="true", spectra_bytes=spectra_bytes)(volume, network)
    assert_agree(dense, PatchInferer(precision="fp32", dense=False, prior_correction="true")(volume, network))


def test_several_tiles_along_every_axis(monkeypatch):
    monkeypatch.setattr("neurobundles.methods.hippocampus_patch.inferer._cheapest_tiling", lambda *_: ((2, 3, 2), 0))
    for options in ({"variant": "3d"}, {"variant": "triplanar", "scales": [1, 2]}):
        network, volume = untrained(PatchCNN, patch_size=10, **options), preprocessed((7, 8, 5))
        assert_agree(
            PatchInferer(precision="fp32")(volume, network),
            PatchInferer(precision="fp32", dense=False)(volume, network),
        )


def test_the_oracle_is_the_network_on_a_plain_cube():
    network, volume = untrained(PatchCNN, patch_size=10), preprocessed((4, 5, 6))
    cube = torch.nn.functional.pad(volume.as_tensor(), (5,) * 6, value=-1.5)[..., 1:11, 2:12, 6:16]
    expected = network(cube).flatten()
    torch.testing.assert_close(
        PatchInferer(precision="fp32", dense=False)(volume, network).as_tensor()[0, :, 1, 2, 6], expected
    )


def test_outside_the_region_is_background_and_correction_reweighs_classes():
    network, volume = untrained(PatchCNN, patch_size=9), preprocessed((10, 4, 4))
    network.region[:, 0] = torch.tensor([0.25, 0.55])
    network.log_prior_ratio[:] = torch.tensor([2.0, 0.1, 0.5]).log()
    raw = shares(PatchInferer(precision="fp32")(volume, network))[0]
    assert (raw[0] < 1).any(2).any(1).nonzero().flatten().tolist() == [3, 4, 5, 6]
    weighted = raw * torch.tensor([2.0, 0.1, 0.5]).view(3, 1, 1, 1)
    torch.testing.assert_close(
        shares(PatchInferer(precision="fp32", prior_correction=True)(volume, network))[0], weighted / weighted.sum(0)
    )


@pytest.mark.parametrize("variant", ["shared", "separate", "combined"])
def test_dense_dilated_labelling_is_voxel_by_voxel_at_any_tile_size(variant):
    network = untrained(DilatedTriplanar, channels=2, variant=variant)
    options = {"precision": "fp32", "scores_background": variant == "shared"}
    volume = preprocessed((21, 9, 12), channels=2, brain_share=0.02)
    expected = VoxelwiseInferer(**options)(volume, network)
    for tile_size in (5, 13, 192):
        assert_agree(DilatedInferer(tile_size, **options)(volume, network), expected)


def test_one_window_is_the_plain_network():
    network, volume = untrained(DenseSeg), preprocessed((14, 30, 14))
    with torch.no_grad():
        expected = network(volume.as_tensor())
    inside = (..., *[slice(1, -1)] * 3)
    assert_agree(WindowInferer(precision="fp32")(volume, network)[inside], expected[inside])


def test_the_vote_counts_every_window():
    network, volume = untrained(DenseSeg), preprocessed((22, 14, 30))
    votes = torch.zeros(3, 24, 16, 32)
    for x, z in itertools.product((0, 4, 8), (0, 8, 16)):
        winners = network(crop(volume.as_tensor()[0], (x, 0, z), [16] * 3)[None])[0].argmax(0)
        votes[:, x : x + 16, :, z : z + 16] += torch.nn.functional.one_hot(winners, 3).movedim(3, 0)
    found = shares(WindowInferer(precision="fp32", window=16, stride=[4, 8, 8], combine="vote")(volume, network))[0]
    assert ((found - votes / votes.sum(0)).abs() > 1e-4)[:, 1:-1, 1:-1, 1:-1].float().mean() < 0.002  # near ties


def test_windows_are_bounded_and_skip_empty_space(monkeypatch):
    monkeypatch.setattr(windows, "MAX_WINDOW_BYTES", 4 * 32 * 16 * 16)
    network, volume, shapes = untrained(DenseSeg), preprocessed((90, 10, 10)), []
    volume.meta[MASK_META][0, 30:] = False
    network.register_forward_hook(lambda _, inputs, __: shapes.append(inputs[0].shape[2:]))
    probabilities = shares(WindowInferer(precision="fp32")(volume, network))[0]
    assert shapes == [(32, 16, 16)] * 2
    assert (probabilities[0, 30:] == 1).all()
    torch.testing.assert_close(probabilities.sum(0), torch.ones(92, 12, 12))


def test_mirroring_swaps_sides_and_folds_are_averaged():
    first, second, volume = (
        untrained(PatchCNN, patch_size=9),
        untrained(PatchCNN, patch_size=10),
        preprocessed((6, 4, 5)),
    )
    mirrored = PatchInferer(precision="fp32", mirror=True, mirrored_classes=[0, 2, 1])
    assert_agree(mirrored(volume.flip(2), first), mirrored(volume, first).flip(2)[:, [0, 2, 1]])
    mean = (shares(mirrored(volume, first)) + shares(mirrored(volume, second))) / 2
    assert_agree(mirrored(volume, Ensemble([first, second])), mean.log())


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_any_module_and_a_plain_tensor_will_do(precision):
    torch.manual_seed(0)
    network, volume = SegResNet(in_channels=1, out_channels=3).eval(), torch.randn(2, 1, 16, 32, 16)
    logits = WindowInferer(precision=precision)(volume, network)
    assert type(logits) is torch.Tensor
    torch.testing.assert_close(
        shares(logits), shares(network(volume)), atol=1e-4 if precision == "fp32" else 0.1, rtol=0
    )


def test_a_fused_copy_follows_new_weights():
    copies, network = FusedCopies(), untrained(DenseSeg)
    first = copies.of(network, torch.float32)
    assert copies.of(network, torch.float32) is first
    network.stem[1].running_mean.data += 1
    assert copies.of(network, torch.float32) is not first


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, torch.bfloat16), (False, torch.float32)])
def test_bf16_only_where_the_cpu_has_it(monkeypatch, has_bf16, expected):
    monkeypatch.setattr("neurobundles.runtime.cpu_has_bf16", lambda: has_bf16)
    assert compute_type("auto", "cpu") == expected
