"""How far a run has come, by its steps or by its time budget."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any

from ..runtime import all_gather

log = logging.getLogger(__name__)

SAVING_SECONDS = 1.5
CALIBRATION_SECONDS = 25  # or an eighth of a short budget
LEAST_SHARE_FOR_TRAINING = 0.25
SAVED = ("seconds", "budget_seconds", "closing_seconds", "fraction", "done")


class Budget:
    """`fraction` runs from 0 to 1 with the steps or with `max_minutes`, whichever is further on.

    The minutes count from `started`, on the clock of `time.monotonic`, to the finished model.
    """

    def __init__(self, max_minutes: float | None = None, started: float | None = None) -> None:
        self.total_seconds = 60 * max_minutes if max_minutes else None
        self.started = self._zero = time.monotonic() if started is None else started
        self.step = 0
        self.seconds = 0.0  # spent in training, over all starts
        self.budget_seconds: float | None = None  # for training
        self.closing_seconds: float = CALIBRATION_SECONDS  # for all that follows the last step
        self.fraction = 0.0
        self.done = False

    @property
    def is_unplanned(self) -> bool:
        return self.total_seconds is not None and self.budget_seconds is None

    def plan(self, validation_seconds: float, calibration_seconds: Sequence[float] = ()) -> None:
        """Give training what the start has left and the end will not need, or say that there is too little.

        `calibration_seconds` has the least time of each step of calibration.
        """
        assert self.total_seconds
        total, spent = self.total_seconds, time.monotonic() - self.started
        needed = validation_seconds + sum(calibration_seconds) + SAVING_SECONDS
        wanted = max(min(CALIBRATION_SECONDS, total / 8) - sum(calibration_seconds), 0) if calibration_seconds else 0
        training = max(total - spent - needed - wanted, LEAST_SHARE_FOR_TRAINING * total)
        closing = max(total - spent - training, needed)
        self.budget_seconds, self.closing_seconds = (ranks[0] for ranks in all_gather(training, closing))
        if spent + training + closing > 1.05 * total:
            log.warning(
                "--max_minutes %g cannot be kept: starting took %.0f s, and validating and saving take up to %.0f s. "
                "With %.0f s of training, the run will take up to %.0f s.",
                *(total / 60, spent, needed, training, spent + training + closing),
            )

    def start_clock(self) -> None:
        self._zero = time.monotonic() - self.seconds

    def clock(self) -> float:
        return time.monotonic() - self._zero

    def advance(self, step: int, last_step: int, seconds: float) -> None:
        self.step, self.seconds = step, seconds
        by_time = seconds / self.budget_seconds if self.budget_seconds else 0.0
        self.fraction = min(max(step / last_step, by_time), 1.0)
        self.done = self.fraction == 1

    def seconds_left(self) -> float:
        """Until the model must be saved."""
        if not self.budget_seconds:
            return math.inf
        return self.budget_seconds + self.closing_seconds - SAVING_SECONDS - self.clock()

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SAVED}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update({name: state[name] for name in SAVED if name in state})
