"""Saving a run so that it can be resumed, at each epoch's end and when it is told to stop."""

import logging
import signal
import sys
import threading
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ignite.engine import Events

from ..data.errors import Refusal
from ..model.storage import load_tensors, save_tensors
from . import ranks
from .progress import Progress

log = logging.getLogger(__name__)

STATE_VERSION = 1
MAX_SHARE_OF_TIME = 0.03


def resume(trainer: Any, progress: Progress, path: Path) -> None:
    state = load_tensors(path)
    if state.get("format_version") != STATE_VERSION:
        raise Refusal(f"{path}: is not a checkpoint that this release can resume")
    trainer.network.load_state_dict(state["network"])
    trainer.optimizer.load_state_dict(state["optimizer"])
    vars(progress).update(state["progress"])
    trainer.data_loader.step = trainer.state.iteration = state["step"]
    trainer.state.epoch = state["step"] // trainer.state.epoch_length
    if state["scaler"] and trainer.amp:
        trainer.add_event_handler(Events.STARTED, lambda: trainer.scaler.load_state_dict(state["scaler"]))
    log.info("Resuming at step %d from %s", state["step"], path)


class Checkpoints:
    """Attach it after the other handlers, so that it saves what they have recorded."""

    def __init__(self, progress: Progress, path: Path, seed: int) -> None:
        self.progress, self.path, self.seed = progress, path, seed
        self._signal, self._next_save = 0, 0.0
        self._earlier_handlers: dict[int, Any] = {}

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.STARTED, self._catch_signals)
        engine.add_event_handler(Events.ITERATION_STARTED, self._seed_dropout)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._after_step)
        engine.add_event_handler(Events.EPOCH_COMPLETED, self._after_epoch)
        engine.add_event_handler(Events.COMPLETED, self._release_signals)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._fail)

    def _seed_dropout(self, engine: Any) -> None:
        entropy = np.random.SeedSequence([self.seed, engine.state.rank, engine.state.iteration])
        torch.manual_seed(int(entropy.generate_state(1)[0]))

    def _after_step(self, engine: Any) -> None:
        is_epoch_end = engine.state.iteration % engine.state.epoch_length == 0 or self.progress.done
        if not is_epoch_end:
            self._stop_if_asked(engine)

    def _after_epoch(self, engine: Any) -> None:
        self._stop_if_asked(engine)
        if self.progress.done or time.monotonic() >= self._next_save:
            self._save(engine)

    def _stop_if_asked(self, engine: Any) -> None:
        if number := max(ranks.from_all(self._signal)):
            self._save(engine)
            ranks.wait_for_all()
            log.warning("Stopped and saved at step %d. The same command resumes the run.", engine.state.iteration)
            sys.exit(128 + number)

    def _save(self, engine: Any) -> None:
        if not ranks.is_leader():
            return
        began = time.monotonic()
        state = {
            "format_version": STATE_VERSION,
            "step": engine.state.iteration,
            "network": engine.network.state_dict(),
            "optimizer": engine.optimizer.state_dict(),
            "scaler": engine.scaler.state_dict() if engine.scaler else None,
            "progress": asdict(self.progress),
        }
        save_tensors(self.path, state)
        self._next_save = began + (time.monotonic() - began) / MAX_SHARE_OF_TIME

    def _catch_signals(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self._earlier_handlers = {n: signal.signal(n, self._note) for n in (signal.SIGINT, signal.SIGTERM)}

    def _note(self, number: int, _frame: object) -> None:
        if self._signal == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the step
        self._signal = number

    def _release_signals(self) -> None:
        for number, handler in self._earlier_handlers.items():
            signal.signal(number, handler)

    def _fail(self, _engine: Any, error: BaseException) -> None:
        self._release_signals()
        raise error
