"""The geometry of the cascade's training samples."""

import numpy as np
import pytest
import torch

from neurobundles.data.phantoms import hippocampus_phantom
from neurobundles.methods.hippocampus import crops
from neurobundles.methods.hippocampus import sampler as sampling
from neurobundles.methods.hippocampus.augmentation import MOST_LOST, eroded
from neurobundles.methods.hippocampus.heads import ToTrainingHeadd
from neurobundles.methods.hippocampus.network import BRAIN, CROP_SHAPE, HEAD_MM, HIPPOCAMPI, TwoStage
from neurobundles.transforms.grids import box_within, placed_like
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
    for module in (sampling, crops):
        monkeypatch.setattr(module, "rescanned", lambda image, *_, **__: image)
    for module, chance in ((sampling, "HARM_CHANCE"), (crops, "SQUEEZED_CHANCE"), (crops, "ERODED_CHANCE")):
        monkeypatch.setattr(module, chance, 0)
    sampler, both_mm3 = sampler
    batch = sampler.batch(0)
    (views, heads), (crop_targets, head_targets) = batch["image"].views, batch["label"]
    for crop, target in zip(views[:, 0], crop_targets[:, 0].nan_to_num(), strict=True):
        assert np.abs(centre_of(target) - (np.array(CROP_SHAPE) - 1) / 2).max() < 7
        assert np.argmax(np.var(np.argwhere(target.numpy() > 0.5), 0)) == 1  # its long axis is the crop's
        assert np.corrcoef(crop.flatten(), target.flatten())[0, 1] > 0.8
    assert crop_targets[:, 0].nansum((1, 2, 3)).median() == pytest.approx(both_mm3 / 2, rel=0.25)
    assert head_targets[:, HIPPOCAMPI].sum((1, 2, 3)).median() * HEAD_MM**3 == pytest.approx(both_mm3, rel=0.25)
    for head, target in zip(heads[:, 0], head_targets, strict=True):
        assert np.abs(centre_of((head > 0).float()) - centre_of(target[BRAIN])).max() < 1.5


def test_eroded_voxels_turn_to_fluid_and_leave_the_target():
    inside = torch.from_numpy(np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0) < 8).float()[None]
    losses = []
    for seed in range(8):
        image, left = eroded(torch.ones_like(inside), inside, 0.25, 2, np.random.default_rng(seed))
        losses.append(float(1 - left.sum() / inside.sum()))
        assert (left <= inside).all()
        assert float((1 - image).sum()) == pytest.approx(0.75 * float((inside - left).sum()), rel=0.01)
    assert min(losses) < 0.2 < 0.4 < max(losses) <= MOST_LOST


def test_harm_changes_nothing_else_of_a_crop(sampler):
    head = sampler[0].sets[0][0]
    for seed in range(4):
        harms = None, lambda image, _: image.clone(), lambda image, _: image / 2
        sound, same, dim = (crops.random_crop(head, np.random.default_rng(seed), harm) for harm in harms)
        assert torch.equal(sound.image, same.image)
        assert torch.equal(sound.inside, dim.inside)
        assert dim.image.sum() < 0.8 * sound.image.sum()


def test_the_exported_network_labels_the_left_and_the_right_crop():
    network, pair = TwoStage().eval(), torch.randn(2, 1, 16, 16, 16)
    probabilities = network(torch.cat(list(pair), 1)[None]).softmax(1)[0]
    left, right = network.as_stage("fine")(pair).sigmoid()[:, 0]
    torch.testing.assert_close(probabilities[1], torch.cat([left, 0 * right]))
    torch.testing.assert_close(probabilities[2], torch.cat([0 * left, right]))
