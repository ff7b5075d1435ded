"""The handler that writes results while the network runs on the next case."""

import logging
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from ignite.engine import Events

from ..data.case import Case
from ..data.errors import Refusal, cause_of
from ..data.labels import LabelScheme
from ..progress import progress_bar
from .output_folder import OutputFolder
from .overview import write_overview

log = logging.getLogger(__name__)

LOGGED = ("group", "cases", "class", "dice", "hd95_mm")
COUNTED = {"empty": "empty masks", "failed": "failed cases among them", "unscored": "further cases without scores"}


class ResultWriter:
    """Writes each case and then the tables. If any case failed, the run ends with a refusal that lists them.

    An engine's output holds one dictionary: `case`, `record` and, unless it is unchanged, `result` or `error`.
    """

    def __init__(self, output: OutputFolder, cases: Sequence[Case], scheme: LabelScheme | None = None) -> None:
        self.output, self.cases, self.scheme = output, cases, scheme
        self._is_open = False

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._submit)
        engine.add_event_handler(Events.COMPLETED, self._finish)

    def close(self) -> list[dict[str, Any]]:
        """Finish the case that is being written, and bring the tables up to date."""
        if not self._is_open:
            return []
        self._is_open = False
        self._pool.shutdown()
        self._bar.close()
        if self._writing:
            self._writing.result()
        return write_overview(self.output, self.cases, self.scheme)

    def _start(self, engine: Any) -> None:
        self._pool, self._is_open = ThreadPoolExecutor(1), True
        self._writing: Future[None] | None = None
        self._counts: Counter[str] = Counter()
        self._failures: list[str] = []
        self._bar = progress_bar(total=engine.state.epoch_length, unit="case", desc="segmenting")

    def _submit(self, engine: Any) -> None:
        if self._writing:
            self._writing.result()  # one case at most waits, which keeps memory flat
        self._writing = self._pool.submit(self._write, engine.state.output[0])

    def _write(self, result: dict[str, Any]) -> None:
        case, record, error, status = result["case"], result["record"], result.get("error"), "unchanged"
        if "result" in result:
            try:
                status = self.output.save(result, replace(record)).status
            except Exception as raised:
                error = cause_of(raised, case.path)
        if error:
            error += f" [read with the mask {case.mask}]" if case.mask else ""
            status = self.output.save_failure(case, record, error).status
            self._failures.append(error)
        self._counts[status] += 1
        self._bar.update()

    def _finish(self) -> None:
        for row in self.close():
            counts = ", ".join(f"{row[key]} {words}" for key, words in COUNTED.items() if row[key])
            log.info("%s, %d cases, %s: Dice %.4f, HD95 %.2f mm%s", *map(row.get, LOGGED), counts and f" ({counts})")
        counts = ", ".join(f"{count} {status}" for status, count in sorted(self._counts.items()))
        log.info("Cases: %s. Results are in %s; start with report.html", counts, self.output.records.root)
        if len(self._failures) > 1:
            raise Refusal("\n  ".join([f"{len(self._failures)} cases failed:", *self._failures]))
        if self._failures:
            raise Refusal(self._failures[0])
