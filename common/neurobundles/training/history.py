"""Showing a run: the progress bar, `history.csv`, `curves.png`, and TensorBoard if it is installed."""

import logging
import time
from importlib.util import find_spec
from typing import Any

from ignite.engine import Events

from ..data.files import replacing, write_table
from ..results.terminal import progress_bar
from . import ranks
from .job import Job

log = logging.getLogger(__name__)

SECONDS_BETWEEN_PICTURES = 120


class History:
    """`score_name` is the column for the validation score."""

    def __init__(self, job: Job, score_name: str) -> None:
        self.job, self.score_name = job, score_name
        self._bar: Any = None
        self._board: Any = None
        self._drawn = time.monotonic()

    def attach(self, engine: Any) -> None:
        if ranks.is_leader():
            engine.add_event_handler(Events.STARTED, self._open)
            engine.add_event_handler(Events.ITERATION_COMPLETED, self._advance)
            engine.add_event_handler(Events.EPOCH_COMPLETED, self._record)
            engine.add_event_handler(Events.COMPLETED, self._close)

    def _open(self, engine: Any) -> None:
        layout = "training {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left{postfix}"
        self._bar = progress_bar(total=1.0, initial=self.job.progress.fraction, bar_format=layout)
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(self.job.folder.work / "tensorboard", purge_step=engine.state.iteration + 1)

    def _advance(self) -> None:
        self._bar.update(self.job.progress.fraction - self._bar.n)

    def _record(self) -> None:
        progress = self.job.progress
        rows = [{**row, self.score_name: row.get("score")} for row in progress.history]
        columns = ["epoch", "step", "minutes", "learning_rate", "loss", self.score_name]
        write_table(self.job.folder.work / "history.csv", columns, rows)
        best = {f"best {self.score_name}": max(row["score"] for row in progress.scored)} if progress.scored else {}
        self._bar.set_postfix({"loss": rows[-1]["loss"], **best}, refresh=False)
        for column in columns[3:]:
            if self._board and rows[-1][column] is not None:
                self._board.add_scalar(column, rows[-1][column], rows[-1]["step"])
        if progress.done or time.monotonic() > self._drawn + SECONDS_BETWEEN_PICTURES:
            self._draw()

    def _draw(self) -> None:
        from matplotlib.figure import Figure

        figure, progress = Figure(figsize=(9, 3.4), layout="constrained"), self.job.progress
        curves = [(progress.history, "loss", "training loss"), (progress.scored, "score", self.score_name)]
        curves = [curve for curve in curves if curve[0]]
        for axes, (rows, key, title) in zip(figure.subplots(1, len(curves), squeeze=False)[0], curves, strict=True):
            axes.plot([row["minutes"] for row in rows], [row[key] for row in rows], marker=".")
            axes.set(xlabel="minutes", ylabel=title)
            axes.grid(alpha=0.3)
        with replacing(self.job.folder.work / "curves.png") as draft:
            figure.savefig(draft, dpi=110)
        self._drawn = time.monotonic()

    def _close(self) -> None:
        self._bar.close()
        if self._board:
            self._board.close()
        if scored := self.job.progress.scored:
            best = max(scored, key=lambda row: row["score"])
            log.info("The best %s was %.4f, at step %d", self.score_name, best["score"], best["step"])
