import pytest
import torch
from monai.metrics import compute_dice
from torch.nn import functional as F

from neurobundles.qc import inspector
from neurobundles.qc.inspector import IN_WORDS, InspectorLoss, inspect, targets_of
from neurobundles.transforms.artefacts import CAUSES


def masks():
    sound = torch.zeros(12, 12, 12, dtype=torch.long)
    sound[1:6], sound[6:11] = 1, 2
    found = sound.clone()
    found[4:6], found[9:11, :3] = 2, 0
    return [F.one_hot(classes).movedim(-1, 0).float() for classes in (found, sound)]


def logits_of(targets, cause):
    causes = 20 * F.one_hot(torch.tensor(CAUSES.index(cause)), len(CAUSES)).view(-1, 1, 1, 1)
    return torch.cat([targets[:-1].logit(1e-7), causes.expand(-1, *targets.shape[1:])])[None]


def test_a_network_that_knew_the_errors_would_give_the_true_dice(monkeypatch):
    found, sound = masks()
    monkeypatch.setattr(inspector, "_network", lambda _: lambda _: logits_of(targets_of(found, sound, "blur"), "blur"))
    verdict = inspect(None, torch.zeros(1, 12, 12, 12), found, ["first", "second"])
    dice = compute_dice(found[None], sound[None], include_background=False)[0]
    assert (verdict.quality, verdict.worst) == (pytest.approx(float(dice.min()), abs=1e-3), "first")
    assert verdict.warnings(verdict.quality) == []
    assert IN_WORDS["blur"] in verdict.warnings(0.9)[0]


def test_a_wrong_cause_costs_only_for_a_damaged_scan():
    found, sound = masks()
    for targets, costs in ((targets_of(found, sound, "blur"), True), (targets_of(sound, sound, None), False)):
        right, wrong = (InspectorLoss()(logits_of(targets, cause), targets[None]) for cause in ("blur", "noise"))
        assert (wrong > right) == costs


def test_every_cause_has_its_words():
    assert tuple(IN_WORDS) == CAUSES
