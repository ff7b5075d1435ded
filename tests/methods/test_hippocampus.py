"""The geometry of the cascade's training samples, and its intracranial volume."""

import numpy as np
import pytest
import torch

from neurobundles.data.phantoms import hippocampus_phantom
from neurobundles.methods.hippocampus import sampler as sampling
from neurobundles.methods.hippocampus.cascade import CascadeOutput
from neurobundles.methods.hippocampus.heads import ToTrainingHeadd
from neurobundles.methods.hippocampus.measures import _intracranial_mm3
from neurobundles.methods.hippocampus.network import BRAIN, CROP_SHAPE, HEAD_MM, HEAD_SHAPE, HIPPOCAMPI, TwoStage
from neurobundles.transforms.grids import box_within, placed_like
from neurobundles.transforms.volumes import PlacedVolume
from tests.transforms.test_brain import brain_of


@pytest.fixture(scope="module")
def sampler():
    """Of a head in which the hippocampi are far brighter than all else."""
    phantom = hippocampus_phantom(1, 64)
    image = np.where(phantom.label, 3000, np.clip(phantom.images["T1"], 0, 500)).astype(np.float32)
    case = brain_of(image, mm=(2, 2, 2), clip_outliers=False)
    label = phantom.label[box_within(case["image"], case["grid"].ras_affine)]
    case["label"] = placed_like(torch.from_numpy(label.copy())[None], case["image"])
    head = ToTrainingHeadd(phantom.classes, is_phantom=True)(case)
    return sampling.HeadSampler([head], "cpu", seed=0, batch_size=6), 8 * np.count_nonzero(phantom.label)


def centre_of(weights):
    return np.average(np.argwhere(np.ones(weights.shape)), 0, weights.flatten().numpy())


def test_crops_and_heads_lie_on_their_targets_and_keep_their_size(sampler, monkeypatch):
    monkeypatch.setattr(sampling, "rescanned", lambda image, *_, **__: image)
    sampler, both_mm3 = sampler
    batch = sampler.batch(0)
    (crops, heads), (crop_targets, head_targets) = batch["image"].views, batch["label"]
    for crop, target in zip(crops[:, 0], crop_targets[:, 0].nan_to_num(), strict=True):
        assert np.abs(centre_of(target) - (np.array(CROP_SHAPE) - 1) / 2).max() < 7
        assert np.argmax(np.var(np.argwhere(target.numpy() > 0.5), 0)) == 1  # its long axis is the crop's
        assert np.corrcoef(crop.flatten(), target.flatten())[0, 1] > 0.8
    assert crop_targets[:, 0].nansum((1, 2, 3)).median() == pytest.approx(both_mm3 / 2, rel=0.25)
    assert head_targets[:, HIPPOCAMPI].sum((1, 2, 3)).median() * HEAD_MM**3 == pytest.approx(both_mm3, rel=0.25)
    for head, target in zip(heads[:, 0], head_targets, strict=True):
        assert np.abs(centre_of((head > 0).float()) - centre_of(target[BRAIN])).max() < 1.5


@pytest.mark.parametrize("has_scalp", [True, False])
def test_the_intracranial_volume_is_the_vaults_and_needs_a_scalp(has_scalp):
    offsets = np.indices(HEAD_SHAPE) - (np.array(HEAD_SHAPE).reshape(3, 1, 1, 1) - 1) / 2
    radius_mm = torch.from_numpy(np.linalg.norm(offsets, axis=0) * HEAD_MM).float()
    brain, vault = ((0.5 + (mm - radius_mm) / HEAD_MM).clamp(0, 1) for mm in (64, 70))
    vault[1, 1, 1] = 1  # a stray voxel is no part of it
    coarse = PlacedVolume.centred(torch.stack([0 * brain, brain, 0 * brain, vault]), HEAD_MM)
    head = brain + has_scalp * ((radius_mm > 76) & (radius_mm < 86))
    found = _intracranial_mm3(CascadeOutput(head, coarse, coarse), brain)
    assert found == (pytest.approx(4 / 3 * np.pi * 70**3, rel=0.003) if has_scalp else None)


def test_the_exported_network_labels_the_left_and_the_right_crop():
    network, crops = TwoStage().eval(), torch.randn(2, 1, 16, 16, 16)
    probabilities = network(torch.cat(list(crops), 1)[None]).softmax(1)[0]
    left, right = network.as_stage("fine")(crops).sigmoid()[:, 0]
    torch.testing.assert_close(probabilities[1], torch.cat([left, 0 * right]))
    torch.testing.assert_close(probabilities[2], torch.cat([0 * left, right]))
