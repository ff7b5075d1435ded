"""The handler that writes results while the network runs on the next case."""

import logging
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from ignite.engine import Events

from ..data.errors import Refusal, cause_of
from .output_folder import OutputFolder
from .terminal import progress_bar

log = logging.getLogger(__name__)

LOGGED = ("group", "cases", "class", "dice", "hd95_mm")


class ResultWriter:
    """Writes each case and then the tables. If any case failed, the run ends with a non-zero exit status."""

    def __init__(self, output: OutputFolder) -> None:
        self.output = output

    def attach(self, engine: Any) -> None:
        engine.add_event_handler(Events.STARTED, self._start)
        engine.add_event_handler(Events.ITERATION_COMPLETED, self._submit)
        engine.add_event_handler(Events.COMPLETED, self._finish)
        engine.add_event_handler(Events.EXCEPTION_RAISED, self._stop)

    def _start(self, engine: Any) -> None:
        self._pool, self._is_open = ThreadPoolExecutor(1), True
        self._writing: Future[None] | None = None
        self._counts: Counter[str] = Counter()
        self._failures: list[str] = []
        self._bar = progress_bar(total=engine.state.epoch_length, unit="case", desc="segmenting")

    def _submit(self, engine: Any) -> None:
        if self._writing:
            self._writing.result()  # one case at most waits, which keeps memory flat
        self._writing = self._pool.submit(self._write, engine.state.output)

    def _write(self, result: dict[str, Any]) -> None:
        error, status = result.get("error"), "unchanged"
        if "pred" in result:
            try:
                status = self.output.save(result, result["record"]).status
            except (Refusal, Exception) as raised:
                error = cause_of(raised, result["case"].path)
        if error:
            error += f" [read with the mask {result['case'].mask}]" if result["case"].mask else ""
            status = self.output.save_failure(result["record"], error).status
            self._failures.append(error)
        self._counts[status] += 1
        self._bar.update()

    def _close(self, engine: Any) -> list[dict[str, Any]]:
        self._is_open = False
        self._pool.shutdown()
        self._bar.close()
        if self._writing:
            self._writing.result()
        return self.output.write_tables(engine.batch.all_cases)

    def _finish(self, engine: Any) -> None:
        for row in self._close(engine):
            empty = f" ({row['empty']} empty masks)" if row["empty"] else ""
            log.info("%s, %d cases, %s: Dice %.4f, HD95 %.2f mm%s", *(row[key] for key in LOGGED), empty)
        counts = ", ".join(f"{count} {status}" for status, count in sorted(self._counts.items()))
        log.info("Cases: %s. Results are in %s; start with report.html", counts, self.output.records.root)
        if len(self._failures) > 1:
            raise Refusal("\n  ".join([f"{len(self._failures)} cases failed:", *self._failures]))
        if self._failures:
            raise Refusal(self._failures[0])

    def _stop(self, engine: Any, error: BaseException) -> None:
        if getattr(self, "_is_open", False):
            self._close(engine)
        if isinstance(error, KeyboardInterrupt):
            raise Refusal("Stopped. The same command goes on with the cases that are left.") from error
        raise error
