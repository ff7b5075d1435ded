import pytest
import torch

from neurobundles.networks.dense3d import DenseSeg, Upsampler
from neurobundles.networks.dilated import DilatedTriplanar
from neurobundles.networks.patch_cnn import PatchCNN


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


def test_dense3d_has_the_stock_gradients_in_fp32():
    torch.manual_seed(0)
    network, image = DenseSeg(dropout=0.0), torch.randn(2, 2, 32, 32, 32)
    fast = outputs_and_gradients(network, image.contiguous(memory_format=torch.channels_last_3d))
    for level in network.levels:
        level.upsampler.plain = True
    fast, plain = (torch.cat([g.flatten() for g in run[2:]]) for run in (fast, outputs_and_gradients(network, image)))
    assert (fast - plain).norm() < 2e-3 * plain.norm()  # rounding tips a few ReLUs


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
