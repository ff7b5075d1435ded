"""A run's rows by epoch, shown as a progress bar, `history.csv`, `curves.png` and in TensorBoard if it is installed."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ..data.files import replacing, write_table
from ..progress import progress_bar
from .budget import Budget

SECONDS_BETWEEN_PICTURES = 120


class History:
    """`score_name` is the column for the validation score. Files and the bar appear only within `shown`."""

    def __init__(self, folder: Path, score_name: str, budget: Budget) -> None:
        self.folder, self.score_name, self.budget = folder, score_name, budget
        self.rows: list[dict[str, Any]] = []
        self.losses: list[float] = []  # of this epoch's steps
        self._learning_rate = 0.0
        self._bar: Any = None
        self._board: Any = None
        self._drawn = time.monotonic()

    @property
    def scores(self) -> list[tuple[int, float]]:
        """(step, score) for the epochs that were validated."""
        return [(row["step"], row["score"]) for row in self.rows if "score" in row]

    def open_tensorboard(self) -> None:
        if find_spec("tensorboard"):
            from torch.utils.tensorboard import SummaryWriter

            self._board = SummaryWriter(self.folder / "tensorboard", purge_step=self.budget.step + 1)

    @contextmanager
    def shown(self) -> Iterator[None]:
        layout = "training {percentage:3.0f}%|{bar}| {elapsed} elapsed, {remaining} left{postfix}"
        self._bar = progress_bar(total=1.0, initial=self.budget.fraction, bar_format=layout)
        try:
            yield
        finally:
            self._bar.close()
            if self._board:
                self._board.close()

    def add_step(self, loss: float, learning_rate: float) -> None:
        self.losses.append(loss)
        self._learning_rate = learning_rate
        if self._bar is not None:
            self._bar.update(self.budget.fraction - self._bar.n)

    def add_epoch(self, epoch: int, score: float | None, further_scores: Mapping[str, float]) -> None:
        row = {"epoch": epoch, "step": self.budget.step, "minutes": round(self.budget.seconds / 60, 3)}
        row |= {"learning_rate": self._learning_rate, "loss": sum(self.losses) / len(self.losses)}
        self.rows.append(row if score is None else {**further_scores, **row, "score": score})
        self.losses.clear()

    def show_epoch(self) -> None:
        if self._bar is None:
            return
        rows = [{**row, self.score_name: row.get("score")} for row in self.rows]
        columns = ["epoch", "step", "minutes", "learning_rate", "loss", self.score_name]
        columns += sorted({name for row in self.rows for name in row} - {*columns, "score"})
        write_table(self.folder / "history.csv", columns, rows)
        latest = {self.score_name: self.scores[-1][1]} if self.scores else {}
        self._bar.set_postfix({"loss": rows[-1]["loss"], **latest}, refresh=False)
        for column in columns[3:]:
            if self._board and rows[-1].get(column) is not None:
                self._board.add_scalar(column, rows[-1][column], rows[-1]["step"])
        if self.budget.done or time.monotonic() > self._drawn + SECONDS_BETWEEN_PICTURES:
            self._draw()

    def _draw(self) -> None:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(9, 3.4), layout="constrained")
        titles = {"loss": "training loss"} | ({"score": self.score_name} if self.scores else {})
        for axes, (key, title) in zip(figure.subplots(1, len(titles), squeeze=False)[0], titles.items(), strict=True):
            rows = [row for row in self.rows if key in row]
            axes.plot([row["minutes"] for row in rows], [row[key] for row in rows], marker=".")
            axes.set(xlabel="minutes", ylabel=title)
            axes.grid(alpha=0.3)
        with replacing(self.folder / "curves.png") as draft:
            figure.savefig(draft, dpi=110)
        self._drawn = time.monotonic()
