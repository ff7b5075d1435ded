import operator
from pathlib import Path

import pytest
import torch
from monai.losses import DiceCELoss

from neurobundles.data.case import Case
from neurobundles.data.errors import Refusal
from neurobundles.networks.dense3d import DenseSeg
from neurobundles.training.best_model import BestModel
from neurobundles.training.losses import SegmentationLoss, training_loss
from neurobundles.training.optimizers import make_optimizer
from neurobundles.training.schedule import SHAPES, is_out_of_patience
from neurobundles.training.split import split_cases
from neurobundles.training.stepping import AutocastNetwork


def split(ids, seed=0, **options):
    return [
        [case.id for case in part] for part in split_cases([Case(i, {"T1": Path(i)}) for i in ids], seed, **options)
    ]


SUBJECTS = [f"subject-{number}" for number in range(1, 21)]


def test_the_split_follows_its_fractions_and_its_seed():
    parts = split(SUBJECTS, val_fraction=0.2, test_fraction=0.2)
    assert [len(part) for part in parts] == [12, 4, 4]
    assert (
        parts
        == split(SUBJECTS, val_fraction=0.2, test_fraction=0.2)
        != split(SUBJECTS, 1, val_fraction=0.2, test_fraction=0.2)
    )
    assert split(SUBJECTS, fold="all", val_fraction=0.2) == [SUBJECTS, [], []]


def test_folds_validate_on_each_subject_once_with_all_its_sessions():
    ids = [f"sub-{number}_ses-{session}" for number in range(7) for session in "ab"]
    folds = [split(ids, fold=fold)[1] for fold in range(5)]
    assert sorted(case for fold in folds for case in fold) == ids
    assert all(len(fold) == 2 * len({case[:5] for case in fold}) for fold in folds)


def test_cases_are_named_by_id_or_number():
    assert split(SUBJECTS, val_cases=["subject-1"], test_cases=["4", "08"])[1:] == [
        ["subject-1"],
        ["subject-4", "subject-8"],
    ]
    with pytest.raises(Refusal, match="'40' is not the id"):
        split(SUBJECTS, test_cases=["40"])


def test_patience_doubles_only_for_more_than_one_percent():
    assert not is_out_of_patience([(480, 0.8)])
    assert is_out_of_patience([(480, 0.8), (960, 0.801)])
    assert not is_out_of_patience([(480, 0.8), (960, 0.81), (1440, 0.7)])
    assert is_out_of_patience([(480, 0.8), (960, 0.81), (1440, 0.7), (1920, 0.7)])


def test_the_papers_rate_falls_tenfold_every_50000_of_200000_steps():
    assert [SHAPES["quarters"](step / 200_000) for step in (0, 49_999, 50_000, 199_999)] == pytest.approx(
        [1, 1, 0.1, 0.001]
    )


def test_the_upsamplers_learn_at_a_tenth():
    groups = make_optimizer(DenseSeg(), "adam", 0.0002, momentum=0.97).param_groups
    assert [(group["lr"], group["betas"][0]) for group in groups] == [(0.0002, 0.97), (pytest.approx(0.00002), 0.97)]
    assert [weight.shape[-1] for weight in groups[1]["params"]] == [4, 6, 10, 18]


def test_muon_is_pytorchs_for_kernels_and_adamw_for_the_rest():
    torch.manual_seed(0)
    layer = torch.nn.Conv3d(16, 32, 2).to(memory_format=torch.channels_last_3d)
    first = layer.weight.detach().flatten(1).clone()
    kernel, bias = first.clone(), layer.bias.detach().clone()
    optimizers = [
        make_optimizer(layer, "muon", 0.01, weight_decay=0.1, momentum=0.9),
        torch.optim.Muon([kernel], 0.01, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW([bias], 0.01, weight_decay=0.1),
    ]
    for _ in range(3):
        layer.weight.grad, layer.bias.grad = torch.randn_like(layer.weight), torch.randn(32)
        kernel.grad, bias.grad = layer.weight.grad.flatten(1).clone(), layer.bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    assert (layer.weight.flatten(1) - kernel).norm() < 0.03 * (kernel - first).norm()  # PyTorch's iterates in bf16
    torch.testing.assert_close(layer.bias.detach(), bias)


def test_the_loss_is_monais_over_the_voxels_that_count():
    torch.manual_seed(0)
    scores, targets = torch.randn(2, 3, 4, 5, 6), torch.randint(3, (2, 4, 5, 6))
    monais = DiceCELoss(softmax=True, to_onehot_y=True, batch=True, smooth_nr=1, smooth_dr=1)
    expected = monais(scores[..., :4], targets[:, None, ..., :4])
    targets[..., 4:] = -1
    torch.testing.assert_close(SegmentationLoss(dice_weight=1)(scores, targets[:, None]), expected)
    torch.testing.assert_close(training_loss(monais)(scores, targets[:, None]), expected)
    entropy = training_loss(torch.nn.CrossEntropyLoss())(scores, targets[:, None])
    torch.testing.assert_close(entropy, SegmentationLoss()(scores, targets[:, None]))
    weighted = torch.nn.CrossEntropyLoss(torch.tensor([1, 3.0, 1]), ignore_index=-1, reduction="none")(scores, targets)
    ours = SegmentationLoss(class_weights=[1, 3, 1])(scores, targets[:, None])
    torch.testing.assert_close(ours, weighted[..., :4].mean())


def test_frozen_batch_norm_trains_as_it_will_infer():
    network, image = DenseSeg(dropout=0.0), torch.randn(2, 2, 16, 16, 16)
    wrapped = AutocastNetwork(network, "cpu", "fp32").train()
    wrapped.norm_is_frozen = True
    torch.testing.assert_close(wrapped(image), network.eval()(image))


@pytest.mark.parametrize(("score", "warns"), [(0.01, True), (0.6, False)])
def test_a_model_that_learned_nothing_is_called_so(monkeypatch, score, warns):
    warnings, best = [], BestModel(Path(), torch.nn.Identity(), operator.gt)
    monkeypatch.setattr("neurobundles.training.best_model.log.warning", warnings.append)
    best.note(10, score)
    best.report("val_dice")
    assert any("next to nothing" in warning for warning in warnings) == warns
