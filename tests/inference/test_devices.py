"""Tensors on the wrong device. Without a GPU, a stand-in device shows them; with one, the real thing runs."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from neurobundles.inference.dilated import DilatedInferer
from neurobundles.inference.patch_cnn import PatchInferer, dense_scores
from neurobundles.inference.windows import WindowInferer
from neurobundles.networks.dense3d import DenseSeg
from neurobundles.networks.dilated import DilatedTriplanar
from neurobundles.networks.patch_cnn import PatchCNN
from neurobundles.networks.two_stage import TwoStage
from neurobundles.training.optimizers import make_optimizer
from neurobundles.training.stepping import SegmentationLoss
from neurobundles.training.two_stage import PartialLoss
from neurobundles.transforms.crops import CropSampler
from neurobundles.transforms.samplers import Sampler
from tests.helpers import BUNDLES, TINY, described, prepared, run, table

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
METHODS = [
    (DenseSeg, {}, 16, WindowInferer),
    (DilatedTriplanar, {}, 3, DilatedInferer),
    (PatchCNN, {"patch_size": 10, "scales": [1, 2], "coordinates": True}, 1, PatchInferer),
    (PatchCNN, {"patch_size": 10, "variant": "3d"}, 1, PatchInferer),
]


class OneDevice(TorchFunctionMode):
    """The meta device lets some operations mix with host tensors that CUDA would refuse."""

    def __torch_function__(self, function, _types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor) and leaf.ndim]
        if function.__name__ not in ("to", "__setitem__", "copy_"):
            assert len({tensor.device for tensor in tensors}) <= 1, f"{function.__name__} mixes devices"
        return function(*args, **(kwargs or {}))


def test_the_stand_in_notices_a_host_tensor():
    with pytest.raises(AssertionError, match="mixes devices"), OneDevice():
        torch.ones(3, device="meta").index_select(0, torch.arange(2))


@pytest.mark.parametrize(("architecture", "options", "tile", "_inferer"), METHODS)
def test_a_training_step_stays_on_the_device(architecture, options, tile, _inferer):
    network = described(architecture, **options).to("meta").train()
    case = {"image": prepared((9, 8, 7))[0], "label": torch.randint(3, (1, 11, 10, 9), dtype=torch.uint8)}
    optimizer = make_optimizer(network, "adamw", 0.1)
    with OneDevice():
        inputs, targets = Sampler([case], network, "meta", seed=0, batch_size=2, tile=tile).batch(0)
        scores = network(inputs) if architecture is DenseSeg else network.classify(*inputs)
        SegmentationLoss(dice_weight=1)(scores, targets).backward()
    optimizer.step()
    assert {parameter.grad.device.type for parameter in network.parameters()} == {"meta"}


@pytest.mark.parametrize(("architecture", "options", "tile", "_inferer"), METHODS[:2])
def test_augmentation_stays_on_the_device(architecture, options, tile, _inferer):
    network = described(architecture, channels=2, classes={"a": 1, "b": 2}, **options)
    network.description = network.description.with_inference(single_contrasts=True)
    case = {"image": prepared((9, 8, 7), channels=2)[0], "label": torch.randint(3, (1, 11, 10, 9), dtype=torch.uint8)}
    sampler = CropSampler(dataset=[case], network=network, device="meta", seed=0, batch_size=30, tile=tile)
    with OneDevice():
        assert [part.is_meta for part in sampler.batch(0)] == [True, True]


def test_a_two_stage_step_stays_on_the_device():
    network, views = TwoStage().to("meta"), [torch.empty(2, 1, 16, 16, 16, device="meta")] * 2
    with OneDevice():
        scores = network.classify(views)
        assert PartialLoss()(scores, [torch.empty_like(stage) for stage in scores]).is_meta


@pytest.mark.parametrize(("architecture", "options", "_tile", "inferer"), METHODS)
def test_inference_stays_on_the_device(monkeypatch, architecture, options, _tile, inferer):
    """Meta tensors have no values, so what an inferer reads back to plan its work is handed to it."""
    network, volume = described(architecture, **options).to("meta"), prepared((9, 8, 7))
    monkeypatch.setattr("neurobundles.inference.dilated.host_mask", lambda _: volume[0, -1].numpy() > 0)
    monkeypatch.setattr(torch.Tensor, "__bool__", lambda tensor: tensor.is_meta or bool(tensor.item()))
    with OneDevice(), torch.no_grad():
        if inferer is PatchInferer:
            result = dense_scores(volume[0, :1].to("meta"), (slice(1, 6),) * 3, network, torch.float16)
        else:
            result = inferer("fp16", mirror=False)(volume.to("meta"), network)
    assert (result.device.type, result.dtype) == ("meta", torch.float32)


@needs_gpu
@pytest.mark.parametrize(("architecture", "options", "_tile", "inferer"), METHODS)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("auto", 0.1), ("fp16", 0.02)])
def test_the_gpu_agrees_with_the_cpu(architecture, options, _tile, inferer, precision, tolerance):
    network, volume = described(architecture, **options), prepared((20, 17, 12))
    expected = inferer("fp32")(volume, network)
    torch.testing.assert_close(
        inferer(precision)(volume.cuda(), network.cuda()).cpu(), expected, atol=tolerance, rtol=0
    )


@needs_gpu
@pytest.mark.parametrize("bundle", BUNDLES)
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_each_bundle_learns_on_the_gpu(tmp_path, bundle, precision):
    shared = {"ckpt_dir": tmp_path, "device": "cuda", "precision": precision}
    run(bundle, "train", **shared, **TINY[bundle] | {"steps_per_epoch": 300, "batch_size": 16})
    run(bundle, "evaluate", **shared, output_dir=tmp_path / "out")
    assert float(table(tmp_path / "out" / "summary.csv")[-1]["dice"]) > 0.6
