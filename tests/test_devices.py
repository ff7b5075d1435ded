"""Tensors on the wrong device. Without a GPU, a stand-in device shows them; with one, the real thing runs."""

import pytest
import torch
from monai.data import MetaTensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from neurobundles.inferers.windows import WindowInferer
from neurobundles.methods.brain_tissue.network import TissueUNet
from neurobundles.methods.brain_tissue.sampler import TissueSampler
from neurobundles.methods.dilated.inferer import DilatedInferer
from neurobundles.methods.hippocampus.network import TwoStage
from neurobundles.methods.hippocampus.training import PartialLoss
from neurobundles.methods.hippocampus_patch.inferer import PatchInferer, dense_scores
from neurobundles.networks.dense3d import DenseSeg
from neurobundles.networks.dilated import DilatedTriplanar
from neurobundles.networks.patch_cnn import PatchCNN
from neurobundles.sampling.crops import CropSampler
from neurobundles.sampling.stratified import StratifiedSampler
from neurobundles.training.losses import SegmentationLoss
from neurobundles.training.optimizers import make_optimizer
from neurobundles.transforms.preprocessing import MASK_META
from neurobundles.transforms.volumes import PlacedVolume
from tests.anatomy import phantom_label_map
from tests.helpers import BUNDLES, TINY, preprocessed, run, save, table, untrained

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


def labelled_case(channels):
    return {"image": preprocessed((9, 8, 7), channels)[0], "label": torch.randint(3, (1, 11, 10, 9), dtype=torch.uint8)}


def test_the_stand_in_notices_a_host_tensor():
    with pytest.raises(AssertionError, match="mixes devices"), OneDevice():
        torch.ones(3, device="meta").index_select(0, torch.arange(2))


@pytest.mark.parametrize(("architecture", "options", "tile", "_inferer"), METHODS)
def test_a_training_step_stays_on_the_device(architecture, options, tile, _inferer):
    network = untrained(architecture, **options).to("meta").train()
    sampler = StratifiedSampler([labelled_case(1)], 2, tile, views=getattr(network, "views", None), device="meta")
    optimizer = make_optimizer(network, "adamw", 0.1)
    with OneDevice():
        inputs, targets = sampler.batch(0).values()
        scores = network(inputs) if architecture is DenseSeg else network.classify(*inputs)
        SegmentationLoss(dice_weight=1)(scores, targets).backward()
    optimizer.step()
    assert {parameter.grad.device.type for parameter in network.parameters()} == {"meta"}


@pytest.mark.parametrize(("architecture", "options", "tile", "_inferer"), METHODS[:2])
def test_augmentation_stays_on_the_device(architecture, options, tile, _inferer):
    views = getattr(architecture(**options), "views", None)
    sampler = CropSampler([labelled_case(2)], 30, tile, mirror=True, single_contrasts=True, views=views, device="meta")
    with OneDevice():
        assert [part.is_meta for part in sampler.batch(0).values()] == [True, True]


def test_synthetic_and_real_tissue_crops_stay_on_the_device(tmp_path, monkeypatch):
    save(tmp_path / "a.nii", *phantom_label_map(0))
    case = {key: MetaTensor(volume.abs()) for key, volume in labelled_case(2).items()}
    monkeypatch.setattr(PlacedVolume, "box_around", lambda *_: (slice(0, 9),) * 3)  # which reads values back
    sampler = TissueSampler([case], 60, 8, 1.15, tmp_path, synthetic_share=0.9, device="meta")
    network = TissueUNet().to("meta")
    assert sampler.maps and sampler.brains  # which are read on the host
    with OneDevice():
        inputs, targets = sampler.batch(0).values()
        assert SegmentationLoss(dice_weight=1)(network(inputs), targets).is_meta


def test_a_two_stage_step_stays_on_the_device():
    network, views = TwoStage().to("meta"), [torch.empty(2, 1, 16, 16, 16, device="meta")] * 2
    with OneDevice():
        scores = network.classify(views)
        assert PartialLoss()(scores, [torch.empty_like(stage) for stage in scores]).is_meta


@pytest.mark.parametrize(("architecture", "options", "_tile", "inferer"), METHODS)
def test_inference_stays_on_the_device(monkeypatch, architecture, options, _tile, inferer):
    """Meta tensors have no values, so what an inferer reads back to plan its work is handed to it."""
    network, volume = untrained(architecture, **options).to("meta"), preprocessed((9, 8, 7))
    image, mask = volume.as_tensor()[0].to("meta"), volume.meta[MASK_META][0]
    monkeypatch.setattr(torch.Tensor, "__bool__", lambda tensor: tensor.is_meta or bool(tensor.item()))
    with OneDevice(), torch.no_grad():
        if inferer is PatchInferer:
            result = dense_scores(image, (slice(1, 6),) * 3, network, torch.float16)
        else:
            mask = mask if inferer is DilatedInferer else mask.to("meta")
            result = inferer().predict(image, mask, network, torch.float32)
    assert (result.device.type, result.dtype) == ("meta", torch.float32)


@needs_gpu
@pytest.mark.parametrize(("architecture", "options", "_tile", "inferer"), METHODS)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("auto", 0.1), ("fp16", 0.02)])
def test_the_gpu_agrees_with_the_cpu(architecture, options, _tile, inferer, precision, tolerance):
    network, volume = untrained(architecture, **options), preprocessed((20, 17, 12))
    expected = inferer(precision="fp32")(volume, network).softmax(1)
    torch.testing.assert_close(
        inferer(precision=precision)(volume.cuda(), network.cuda()).softmax(1).cpu(), expected, atol=tolerance, rtol=0
    )


@needs_gpu
@pytest.mark.parametrize("bundle", BUNDLES)
@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_each_bundle_learns_on_the_gpu(tmp_path, bundle, precision):
    shared = {"ckpt_dir": tmp_path, "device": "cuda", "precision": precision}
    run(bundle, "train", **shared, **TINY[bundle] | {"steps_per_epoch": 300, "batch_size": 16})
    run(bundle, "evaluate", **shared, output_dir=tmp_path / "out")
    assert float(table(tmp_path / "out" / "summary.csv")[-1]["dice"]) > 0.6
