import numpy as np
import pytest
import torch
from monai.transforms import RandFlipd

from neurobundles.methods.hippocampus_patch.sampler import EdgeSampler, LearnRegion
from neurobundles.networks.dilated import DilatedTriplanar
from neurobundles.networks.patch_cnn import PatchCNN
from neurobundles.sampling.bank import VolumeBank
from neurobundles.sampling.batches import IGNORED
from neurobundles.sampling.stratified import StratifiedSampler
from neurobundles.transforms.grids import padded
from tests.helpers import untrained


@pytest.mark.parametrize("corner", [(-3, -1, 0), (1, 2, 1), (3, 4, 5)])
def test_a_gathered_box_is_a_voxel_by_voxel_copy(corner):
    volumes = [torch.randn(2, 3, 3, 3), torch.arange(420.0).view(2, 5, 6, 7)]
    box = VolumeBank(volumes, "cpu").boxes(torch.tensor([1]), torch.tensor([corner]), (4, 1, 3))[0]
    for offset in np.ndindex(4, 1, 3):
        nearest = np.clip(np.add(corner, offset), 0, (4, 5, 6))
        assert box[(slice(None), *offset)].tolist() == volumes[1][(slice(None), *nearest)].tolist()


def two_blocks():
    label = torch.zeros(1, 50, 40, 40, dtype=torch.uint8)
    label[0, 10:20, 12:24, 8:20], label[0, 30:40, 12:24, 8:20] = 1, 2
    return {"image": padded(label.float(), [0]), "label": padded(label, [0]), "mask": padded(label >= 0, [0])}


def test_the_region_shares_and_priors_are_the_papers():
    network, case = untrained(PatchCNN, patch_size=9, coordinates=True), two_blocks()
    sampler = EdgeSampler([case], 50, network.region, views=network.views)
    LearnRegion(network, sampler)(None)
    torch.testing.assert_close(network.region, torch.tensor([[0.17, 0.27, 0.17], [0.83, 0.63, 0.53]]))
    wider = untrained(PatchCNN, patch_size=9)
    wider.region[:] = torch.tensor([[0.1, 0.4, 0.4], [0.5, 0.5, 0.9]])
    LearnRegion(wider, EdgeSampler([case], 50, wider.region, views=wider.views), only_widens=True)(None)
    torch.testing.assert_close(wider.region, torch.tensor([[0.1, 0.27, 0.17], [0.83, 0.63, 0.9]]))
    assert network.atlas[:, 14, 21, 16].tolist() == pytest.approx([0, 1, 0])
    label, voxels = case["label"][0].numpy(), sampler.draw(np.random.default_rng(0), 6000)[:, 1:]
    assert (voxels.min(0).tolist(), voxels.max(0).tolist()) == ([9, 11, 7], [42, 26, 22])
    region = [tuple(voxel) for voxel in np.argwhere(np.ones((34, 16, 16))) + np.array([9, 11, 7])]
    at_edge = {(x, y, z): np.ptp(label[x - 2 : x + 3, y - 2 : y + 3, z - 2 : z + 3]) > 0 for x, y, z in region}
    inner = np.mean([not at_edge[voxel] for voxel in region if label[voxel]])
    outer = np.mean([not at_edge[voxel] for voxel in region if not label[voxel]])
    drawn = [(at_edge[tuple(voxel)], label[tuple(voxel)] > 0) for voxel in voxels]
    assert drawn.count((False, True)) / 6000 == pytest.approx(0.25 * inner, abs=0.012)
    assert drawn.count((False, False)) / 6000 == pytest.approx(0.25 * outer, abs=0.012)
    true, sampled = (np.bincount([label[tuple(v)] for v in some]) / len(some) for some in (region, voxels))
    np.testing.assert_allclose(network.log_prior_ratio, np.log(true / sampled), atol=0.06)


@pytest.mark.parametrize("added", [[], [RandFlipd(["image", "label"], 0.5, spatial_axis=2)]])
def test_patches_are_centred_on_their_targets_and_repeat_with_a_period(added):
    network = untrained(PatchCNN, patch_size=10)
    sampler = EdgeSampler([two_blocks()], 40, network.region, views=network.views, period=2, random_transforms=added)
    batches = [list(batch.values()) for batch, _ in zip(sampler, range(3), strict=False)]
    (patches, _), targets = batches[0]
    assert patches[0][:, 0, 0, 5, 5].tolist() == targets.flatten().tolist()
    assert torch.equal(batches[2][1], targets)
    assert not torch.equal(batches[1][1], targets)


def test_without_a_background_class_tiles_are_balanced_and_ignore_the_rest():
    case, network = two_blocks(), DilatedTriplanar()
    case["label"][0, 33:] = 0
    sampler = StratifiedSampler([case], 8, 5, views=network.views, scores_background=False)
    centres = sampler.draw(np.random.default_rng(0), 2000)[:, 1:]
    assert np.bincount(case["label"][0].numpy()[tuple(centres.T)]) / 2000 == pytest.approx([0, 0.5, 0.5], abs=0.04)
    assert sampler.batch(0)["label"].unique().tolist() == [IGNORED, 0, 1]
    assert sampler.steps_for(50_000) == 50_000 * 2 // 8
