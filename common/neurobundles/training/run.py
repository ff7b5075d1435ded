"""A MONAI trainer's run from its first or its saved step to the best weights."""

import logging
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from ignite import distributed as idist
from ignite.engine import Events
from monai.handlers import from_engine
from monai.utils import ensure_tuple
from torch.optim import lr_scheduler as schedulers

from ..data.errors import Refusal
from ..model.metadata import ModelMetadata
from ..runtime import all_gather, is_rank_zero
from .best_model import BestModel
from .budget import Budget
from .checkpoints import Checkpoint, Stopped, StopSignals
from .history import History
from .run_folder import RunFolder
from .schedule import BudgetLR
from .stepping import AutocastNetwork
from .validation import Validation

log = logging.getLogger(__name__)

STEPPED_WITH_THE_OPTIMIZER = (BudgetLR, schedulers.OneCycleLR, schedulers.CyclicLR)  # all others, once an epoch
Scores = Sequence[tuple[int, float]]


class TrainingRun:
    """Does what every run needs, in one order, after the trainer's own `handlers`.

    After a step: the budget, the learning rate. After an epoch: validation, best model, history, checkpoint.
    From `freeze_norm_at` on, batch norm uses its running statistics, so the weights settle on those of inference.
    `should_stop` may end the run early, given the validation scores by step.
    """

    def __init__(
        self,
        trainer: Any,
        network: AutocastNetwork,
        validation: Validation,
        budget: Budget,
        folder: RunFolder,
        lr_scheduler: Any = None,
        handlers: Sequence[Any] = (),
        freeze_norm_at: float = 1.0,
        should_stop: Callable[[Scores], bool] | None = None,
        seed: int = 0,
    ) -> None:
        self.trainer, self.network, self.validation, self.budget = trainer, network, validation, budget
        self.lr_scheduler, self.freeze_norm_at, self.should_stop = lr_scheduler, freeze_norm_at, should_stop
        self.seed = seed
        self.steps_scheduler = lr_scheduler is not None and (
            isinstance(lr_scheduler, BudgetLR)
            or not any(getattr(handler, "lr_scheduler", None) is lr_scheduler for handler in handlers)
        )
        self.history = History(folder.work, validation.name, budget)
        self.best = BestModel(folder.best, network.network, validation.is_better)
        self.checkpoint, self.signals = Checkpoint(folder.state), StopSignals()
        self.starting_score: float | None = None
        network.follow(trainer.amp_kwargs)
        trainer.amp = trainer.amp or network.scales_gradients

    def resume(self) -> None:
        state, trainer = self.checkpoint.load(), self.trainer
        progress = state["progress"]
        trainer.network.load_state_dict(state["network"])
        trainer.optimizer.load_state_dict(state["optimizer"])
        self.budget.load_state_dict(progress)
        self.budget.step = trainer.data_loader.step = trainer.state.iteration = state["step"]
        trainer.state.epoch = state["step"] // trainer.state.epoch_length
        self.history.rows, self.history.losses = progress["history"], progress["losses"]
        self.validation.seconds, self.starting_score = progress["validation_seconds"], progress.get("starting_score")
        for step, score in [(0, self.starting_score), *self.history.scores]:
            self.best.note(step, score)
        if isinstance(self.lr_scheduler, BudgetLR):
            self.lr_scheduler.catch_up()
        elif state.get("lr_scheduler"):
            self.lr_scheduler.load_state_dict(state["lr_scheduler"])
        if state["scaler"] and trainer.amp:
            trainer.add_event_handler(Events.STARTED, lambda: trainer.scaler.load_state_dict(state["scaler"]))
        log.info("Resuming at step %d from %s", state["step"], self.checkpoint.path)

    def score_starting_weights(self, metadata: ModelMetadata) -> None:
        """Make them the model to beat."""
        self.starting_score = self.validation.score(1)
        self.best.offer(0, self.starting_score, metadata)
        log.info("The starting weights have a %s of %.4f", self.validation.name, self.starting_score)

    def train(self, metadata: ModelMetadata, calibration_seconds: Callable[[], Sequence[float]] = list) -> None:
        self.metadata, trainer = metadata, self.trainer
        if self.budget.done:
            return self.budget.start_clock()
        if is_rank_zero():
            self.history.open_tensorboard()
        if self.budget.total_seconds and self.budget.is_unplanned:
            if hasattr(trainer.data_loader, "batch"):
                trainer.data_loader.batch(0)  # preprocesses the data, which is not training time
            seconds = self.validation.estimate_seconds(self.budget.total_seconds) if self._ends_with_a_score else 0.0
            self.budget.plan(seconds, calibration_seconds())
        trainer.add_event_handler(Events.ITERATION_STARTED, self._before_step)
        trainer.add_event_handler(Events.ITERATION_COMPLETED, self._after_step)
        trainer.add_event_handler(Events.EPOCH_COMPLETED, self._after_epoch)
        self.budget.start_clock()
        with self.signals.caught(), self.history.shown() if is_rank_zero() else nullcontext():
            trainer.run()
            if not self.budget.done:  # a handler has terminated the trainer
                self.budget.done = True
                self._after_epoch()

    @property
    def _ends_with_a_score(self) -> bool:
        return self.validation.has_cases or self.starting_score is not None

    def _before_step(self) -> None:
        state = self.trainer.state
        seed = int(np.random.SeedSequence([self.seed, state.rank, state.iteration]).generate_state(1)[0])
        (torch.default_generator.manual_seed if state.device.type == "cpu" else torch.manual_seed)(seed)  # for dropout
        self.network.norm_is_frozen = self.budget.fraction >= self.freeze_norm_at

    def _after_step(self) -> None:
        trainer, state = self.trainer, self.trainer.state
        own_loss = torch.as_tensor(ensure_tuple(from_engine("loss", first=True)(state.output))[0]).item()
        seconds, losses, signals = all_gather(self.budget.clock(), own_loss, self.signals.received)
        if not math.isfinite(sum(losses)):
            raise Refusal(
                f"The loss is {sum(losses)} at step {state.iteration}. The last good weights stay in "
                f"{self.best.path.parent}; try a lower --learning_rate in a new --ckpt_dir"
            )
        self.budget.advance(state.iteration, state.max_epochs * state.epoch_length, seconds[0])
        self.history.add_step(sum(losses) / len(losses), max(group["lr"] for group in trainer.optimizer.param_groups))
        if self.steps_scheduler and isinstance(self.lr_scheduler, STEPPED_WITH_THE_OPTIMIZER):
            self.lr_scheduler.step()
        if self.budget.done:
            trainer.terminate_epoch()
        elif state.iteration % state.epoch_length:
            self._stop_if_asked(signals)

    def _after_epoch(self) -> None:
        state, validation = self.trainer.state, self.validation
        is_due = self.budget.done or validation.is_due(state.epoch, self.budget)
        needs_score = self._ends_with_a_score if self.budget.done else is_due and validation.has_cases
        score = validation.score(state.epoch, needs_score)
        if is_due or score is not None:
            self.best.offer(state.iteration, score, self.metadata)
        if self.history.losses:
            self.history.add_epoch(state.epoch, score, validation.further_scores)
            self._step_scheduler(score)
        if self.budget.done or (self.should_stop and self.should_stop(self.history.scores)):
            self.budget.done, state.max_epochs = True, state.epoch
        self.history.show_epoch()
        self._stop_if_asked(all_gather(self.signals.received)[0])
        self._save(only_if_cheap=not self.budget.done)

    def _step_scheduler(self, score: float | None) -> None:
        if not self.steps_scheduler or isinstance(self.lr_scheduler, STEPPED_WITH_THE_OPTIMIZER):
            return
        if not isinstance(self.lr_scheduler, schedulers.ReduceLROnPlateau):
            self.lr_scheduler.step()
        elif score is not None:
            higher_is_better = self.validation.is_better(1, 0)
            self.lr_scheduler.step(score if higher_is_better == (self.lr_scheduler.mode == "max") else -score)

    def _stop_if_asked(self, signals: Sequence[float]) -> None:
        if number := int(max(signals)):
            self._save()
            idist.barrier()
            log.warning("Stopped and saved at step %d. The same command resumes the run.", self.budget.step)
            raise Stopped(number)

    def _save(self, only_if_cheap: bool = False) -> None:
        if is_rank_zero():
            self.checkpoint.save(self._state, only_if_cheap)

    def _state(self) -> dict[str, Any]:
        trainer, has_own_state = self.trainer, not isinstance(self.lr_scheduler, BudgetLR | None)
        progress = {
            **self.budget.state_dict(),
            "history": self.history.rows,
            "losses": self.history.losses,
            "validation_seconds": self.validation.seconds,
            "starting_score": self.starting_score,
        }
        return {
            "step": trainer.state.iteration,
            "network": trainer.network.state_dict(),
            "optimizer": trainer.optimizer.state_dict(),
            "lr_scheduler": self.lr_scheduler.state_dict() if has_own_state else None,
            "scaler": trainer.scaler.state_dict() if trainer.scaler else None,
            "progress": progress,
        }
