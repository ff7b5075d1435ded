import pytest
import torch

from neurobundles.networks.dense3d import DenseSeg, PaddedConv, Upsampler
from neurobundles.networks.dilated import DilatedTriplanar
from neurobundles.networks.fusing import channels_last
from neurobundles.networks.patch_cnn import PatchCNN
from neurobundles.runtime import cpu_has_bf16, reuse_freed_memory
from neurobundles.sampling.bank import Patches
from neurobundles.training.stepping import AutocastNetwork


@pytest.mark.parametrize(
    ("architecture", "options", "count"),
    [
        (DenseSeg, {}, 1_552_124),
        (DilatedTriplanar, {"variant": "shared"}, 56_611),
        (DilatedTriplanar, {"variant": "separate"}, 169_251),
        (DilatedTriplanar, {"variant": "combined"}, 475_971),
        (PatchCNN, {"variant": "stacked"}, 12_832_573),
        (PatchCNN, {"variant": "triplanar"}, 38_480_713),
        (PatchCNN, {"variant": "3d"}, 86_531_573),
    ],
)
def test_parameter_counts_are_the_papers(architecture, options, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in architecture(**options).parameters()) == count


def outputs_and_gradients(network, inputs):
    network.zero_grad()
    inputs = inputs.clone().requires_grad_()
    outputs = network(inputs)
    outputs.sin().mean().backward()
    return [outputs, inputs.grad, *(parameter.grad.clone() for parameter in network.parameters())]


@pytest.mark.parametrize("stride", [2, 4, 8, 16])
def test_fast_upsampling_is_the_transposed_convolution(stride):
    torch.manual_seed(0)
    layer, features = Upsampler(8, stride).double(), torch.randn(2, 8, 1, 2, 3, dtype=torch.float64)
    layer.weight.data.normal_()
    fast = outputs_and_gradients(layer, features)
    layer.plain = True
    torch.testing.assert_close(fast, outputs_and_gradients(layer, features))


@pytest.mark.parametrize(
    ("dtype", "layout", "tolerance"),
    [(torch.float32, torch.contiguous_format, 1e-4), (torch.float64, torch.channels_last_3d, 1e-10)],
)
def test_dense3d_has_the_stock_gradients(dtype, layout, tolerance):
    """Another layout sums in another order, which a new network amplifies, so that is compared in fp64."""
    torch.manual_seed(0)
    network, image = DenseSeg(dropout=0.0).to(dtype), torch.randn(2, 2, 32, 16, 16, dtype=dtype)
    fast = outputs_and_gradients(network, image.contiguous(memory_format=layout))
    for level in network.levels:
        level.upsampler.plain = True
    fast, plain = (torch.cat([g.flatten() for g in run[2:]]) for run in (fast, outputs_and_gradients(network, image)))
    assert (fast - plain).norm() < tolerance * plain.norm()


@pytest.mark.skipif(not cpu_has_bf16(), reason="needs a CPU with bf16")
@pytest.mark.parametrize(
    ("network", "side"),
    [(DenseSeg(), 16), (DenseSeg(), 32), (DenseSeg(), 48), (DilatedTriplanar(), 1), (DilatedTriplanar(), 2)]
    + [
        (PatchCNN(2, variant=variant, patch_size=size), 1)
        for variant in ("stacked", "triplanar", "3d")
        for size in (9, 12)
    ],
)
def test_bf16_gradients_of_small_maps_read_no_stray_memory(network, side):
    def leave_nans_behind(*_):
        [torch.full((10**power,), torch.nan) for power in range(2, 7) for _ in range(4)]

    def poison_backward(_module, _inputs, output):
        output.register_hook(leave_nans_behind)

    reuse_freed_memory()
    for module in channels_last(network).modules():
        if isinstance(module, torch.nn.Conv3d):
            module.register_forward_hook(poison_backward)
    views = [torch.randn(4, 2, *(size + side - 1 for size in view)) for view in getattr(network, "views", [[1] * 3])]
    AutocastNetwork(network, "cpu", "bf16")(
        Patches(views, None) if hasattr(network, "views") else views[0]
    ).sin().mean().backward()
    assert all(parameter.grad.abs().max() < 1e4 for parameter in network.parameters())


def influence(network, sides, voxel, view):
    """The input voxels that one output voxel depends on through one view's branch."""
    for module in network.modules():
        if isinstance(module, torch.nn.Conv3d):
            module.weight.data.fill_(0.01)
    network.classifier.weight.data.zero_()[:, 32 * view : 32 * (view + 1)] = 1
    block = torch.ones(1, 2, *(side + 66 for side in sides), requires_grad=True)
    scores = network.eval()(block)
    assert scores.shape[2:] == sides
    scores[(0, 0, *voxel)].backward()
    return block.grad[0, 0].nonzero()


@pytest.mark.parametrize(("view", "field"), list(enumerate([(1, 67, 67), (67, 1, 67), (67, 67, 1), (25, 25, 25)])))
def test_each_branch_has_its_receptive_field_around_the_right_voxel(view, field):
    for variant in ["combined"] if view == 3 else ["shared", "separate", "combined"]:
        reached = influence(DilatedTriplanar(variant=variant), (2, 3, 5), (1, 0, 3), view)
        assert (reached.amax(0) - reached.amin(0) + 1).tolist() == list(field)
        assert len(reached) == field[0] * field[1] * field[2]
        assert reached.double().mean(0).tolist() == [34, 33, 36]


def test_a_pointwise_convolution_trains_by_the_sums_that_it_infers_by():
    convolution, features = PaddedConv(5, 3, 1), torch.randn(2, 5, 4, 3, 2)
    torch.testing.assert_close(convolution.train()(features), convolution.eval()(features))
