"""The learning rate over a run, and the rules that end it."""

import math
import time
from collections.abc import Callable
from typing import Any

from ignite.engine import Events

from ..data.errors import Refusal, require_choice
from . import ranks
from .job import Job
from .stepping import Trainee

WARM_UP = 0.03
LAST_STEPS_SECONDS = 30  # or a sixth of a short budget: the last validation, the inferer's settings and saving
SHAPES: dict[str, Callable[[float], float]] = {
    "constant": lambda fraction: 1.0,
    "quarters": lambda fraction: 0.1 ** min(int(fraction * 4), 3),
    "linear": lambda fraction: min(0.05 + fraction / WARM_UP, (1 - fraction) / (1 - WARM_UP), 1.0),
}


def finish(engine: Any, job: Job) -> None:
    job.progress.done = True
    engine.state.max_epochs = engine.state.epoch


class Schedule:
    """Runs from 0 to 1 with the steps or with the time budget, whichever is further on, and then ends the run.

    From `freeze_norm_at` on, batch norm uses its running statistics, so the weights settle on those of inference.
    """

    def __init__(self, job: Job, trainee: Trainee, shape: str, freeze_norm_at: float = 1.0) -> None:
        self.job, self.trainee, self.freeze_norm_at = job, trainee, freeze_norm_at
        self.shape = SHAPES[require_choice("schedule", shape, SHAPES)]
        self._zero = 0.0

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_STARTED, self._set_rate)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)

    def _start(self, engine: Any) -> None:
        progress, minutes = self.job.progress, self.job.max_minutes
        engine.data_loader.batch(0)  # reads the data, which is not training time
        if minutes and progress.budget_seconds is None:
            left = minutes * 60 - min(LAST_STEPS_SECONDS, minutes * 10) - (time.monotonic() - self.job.started)
            progress.budget_seconds = ranks.from_all(max(left, minutes * 30))[0]
        self._zero = time.monotonic() - progress.seconds

    def _set_rate(self, engine: Any) -> None:
        fraction = self.job.progress.fraction
        self.trainee.norm_is_frozen = fraction >= self.freeze_norm_at
        for group in engine.optimizer.param_groups:
            group["lr"] = group["initial_lr"] * self.shape(fraction)

    def _advance(self, engine: Any) -> None:
        state, progress = engine.state, self.job.progress
        seconds, losses = zip(
            *ranks.from_all((time.monotonic() - self._zero, state.output["loss"].item())), strict=True
        )
        if not math.isfinite(sum(losses)):
            raise Refusal(
                f"The loss is {sum(losses)} at step {state.iteration}. The last good weights stay in "
                f"{self.job.folder.work}; try a lower --learning_rate in a new --ckpt_dir"
            )
        progress.losses.append(sum(losses) / len(losses))
        progress.seconds = seconds[0]
        by_time = progress.seconds / progress.budget_seconds if progress.budget_seconds else 0.0
        progress.fraction = min(max(state.iteration / (state.max_epochs * state.epoch_length), by_time), 1.0)
        if progress.fraction == 1:
            finish(engine, self.job)
            engine.terminate_epoch()


class PatienceDoubling:
    """Lai's (2015) stop: each validation error that beats the best by over 1% lets the run last twice as long."""

    def __init__(self, job: Job, enabled: bool = True) -> None:
        self.job, self.enabled = job, enabled

    def attach(self, engine: Any) -> None:
        if self.enabled:
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._check)

    def _check(self, engine: Any) -> None:
        errors = [(row["step"], 1 - row["score"]) for row in self.job.progress.scored]
        if errors and errors[-1][0] >= last_step_allowed(errors):
            finish(engine, self.job)


def last_step_allowed(errors: list[tuple[int, float]]) -> int:
    best, allowed = math.inf, 0
    for step, error in errors:
        if error < 0.99 * best:
            allowed = 2 * step
        best = min(best, error)
    return allowed
