"""Validating a run and keeping its best model."""

import math
import time
from typing import Any

import torch
from ignite.engine import Events
from ignite.metrics import Average
from torch import Tensor, nn

from ..data.errors import Refusal
from ..model.storage import save_model
from . import ranks
from .job import Job

MAX_SHARE_OF_BUDGET = 0.06


def mean_dice(probabilities: Tensor, truth: Tensor) -> float:
    """Over the foreground classes that either has."""
    count = probabilities.shape[1]
    pairs = probabilities.max(1).indices.flatten() * count + truth.flatten()
    table = torch.bincount(pairs, minlength=count * count).view(count, count)
    dice = (2 * table.diagonal() / (table.sum(0) + table.sum(1)))[1:].nanmean().nan_to_num(1.0)
    return float(dice) if probabilities.sum().isfinite() else math.nan


def accuracy(scores: Tensor, truth: Tensor) -> float:
    return float((scores.argmax(1) == truth).float().mean()) if scores.sum().isfinite() else math.nan


class Score(Average):
    """The mean of `measure` over this process's batches. Every process validates on all of them."""

    def __init__(self, measure: Any) -> None:
        super().__init__(lambda output: measure(output["pred"], output["label"]))

    def compute(self) -> float:
        return float(self.accumulator) / self.num_examples


class KeepBest:
    """Closes each epoch's row of the history, validates every `interval` epochs and at the end, and keeps the best.

    Under a time budget it skips validations that would take too much of it. Without cases, the last model counts.
    """

    def __init__(self, job: Job, network: nn.Module, validator: Any, interval: int) -> None:
        self.job, self.network, self.validator, self.interval = job, network, validator, interval

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._close_epoch)

    def _close_epoch(self, engine: Any) -> None:
        progress = self.job.progress
        row = {
            "epoch": engine.state.epoch,
            "step": engine.state.iteration,
            "minutes": round(progress.seconds / 60, 3),
            "learning_rate": max(group["lr"] for group in engine.optimizer.param_groups),
            "loss": sum(progress.losses) / len(progress.losses),
        }
        is_affordable = (
            not progress.budget_seconds or progress.validation_seconds <= MAX_SHARE_OF_BUDGET * progress.seconds
        )
        is_due = progress.done or (engine.state.epoch % self.interval == 0 and is_affordable)
        if is_due and self.job.val_cases:
            row["score"] = self._validate(engine)
        is_best = all(row.get("score", 0) >= earlier["score"] for earlier in progress.scored)
        if is_due and is_best and ranks.is_leader():
            weights = self.network.state_dict()
            if not all(tensor.sum().isfinite() for tensor in weights.values()):
                raise Refusal(f"The weights are not finite at step {engine.state.iteration}; lower --learning_rate")
            save_model(self.job.folder.best, weights, self.job.description)
        progress.history.append(row)
        progress.losses.clear()

    def _validate(self, engine: Any) -> float:
        began = time.monotonic()
        self.validator.run(engine.state.epoch)
        score, seconds = ranks.from_all((self.validator.state.metrics["score"], time.monotonic() - began))[0]
        self.job.progress.validation_seconds += seconds
        if math.isnan(score):
            raise Refusal(f"The validation score is NaN at step {engine.state.iteration}; lower --learning_rate")
        return float(score)
