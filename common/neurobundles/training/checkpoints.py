"""The checkpoint from which a run resumes, and the signals that ask for one."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..data.errors import Refusal
from ..model.storage import load_tensors, save_tensors

STATE_VERSION = 1
MAX_SHARE_OF_TIME = 0.03


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path, self._next_save = path, 0.0

    def load(self) -> dict[str, Any]:
        state = load_tensors(self.path)
        if state.get("format_version") != STATE_VERSION:
            raise Refusal(f"{self.path}: is not a checkpoint that this release can resume")
        return state

    def save(self, state_of_run: Callable[[], dict[str, Any]], only_if_cheap: bool = False) -> None:
        began = time.monotonic()
        if not only_if_cheap or began >= self._next_save:
            save_tensors(self.path, {"format_version": STATE_VERSION, **state_of_run()})
            self._next_save = began + (time.monotonic() - began) / MAX_SHARE_OF_TIME


class Stopped(KeyboardInterrupt):
    """A signal ended the run, and it was saved."""

    def __init__(self, signal_number: int) -> None:
        super().__init__()
        self.signal_number = signal_number


class StopSignals:
    """Holds back Ctrl-C and SIGTERM until the run can save itself."""

    def __init__(self) -> None:
        self.received = 0

    @contextmanager
    def caught(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
        earlier = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)

    def _note(self, number: int, _frame: object) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt  # a second Ctrl-C does not wait for the step
        self.received = number
