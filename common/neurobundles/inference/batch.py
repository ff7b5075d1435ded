"""Which cases a run segments."""

import logging
import os
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from ..data.case import Case
from ..data.errors import Refusal
from ..data.finding import as_items, find_cases, labelled
from ..data.labels import ISEG_CLASSES
from ..data.phantoms import Phantom, write_phantoms
from ..model.folder import ModelFolder
from ..results.output_folder import OutputFolder
from ..settings import Settings

log = logging.getLogger(__name__)

UNSEEN_PHANTOMS = range(101, 104)


class Batch:
    """The cases of `input` or `dataset_dir`, or phantoms without either. With `is_scored`, only labelled ones."""

    def __init__(
        self, settings: Settings, model: ModelFolder, phantom: Callable[[int, int], Phantom], is_scored: bool = False
    ) -> None:
        self.settings, self.model, self.phantom, self.is_scored = settings, model, phantom, is_scored
        self.source = settings.get("input") or settings["dataset_dir"]
        self.output = OutputFolder(settings, model)
        model.is_demo = self.source is None

    @cached_property
    def all_cases(self) -> list[Case]:
        if self.source is not None and not self.source.exists():
            raise Refusal(f"{self.source}: no such file or folder")
        self._check_against_model()
        source = self.source or self._phantoms()
        cases = find_cases(source, self.model.channels)
        for case in () if self.is_scored else cases:
            if not case.images:
                log.warning("%s: is left out, as its name marks a label or a mask and no scan has its id", case.path)
            elif len(case.labels) == 1 and "label" not in case.labels:
                log.warning("%s: is left out, as its name marks the label of one side", *case.labels.values())
        cases = labelled(cases, source) if self.is_scored else [case for case in cases if case.images]
        self._offer_single_contrasts(cases)
        if self.output.submission and (odd := [c.id for c in cases if not re.fullmatch(r"subject-\d+", c.id)]):
            raise Refusal(f"--submission iseg needs case ids such as subject-11, not {odd[0]}")
        self.output.records.open()
        self.output.require_own_ids(cases)
        return cases

    def items(self) -> list[dict[str, Any]]:
        """This process's share of the cases."""
        index, count = _part(self.settings["part"])
        return as_items(self.all_cases[index::count])

    def _check_against_model(self) -> None:
        description = self.model.description
        if (labels := self.settings.get("labels")) and labels.keys() != description.classes.keys():
            raise Refusal(f"--labels must name the model's classes: {', '.join(description.classes)}")
        if self.output.submission and sorted(description.classes.values()) != sorted(ISEG_CLASSES.values()):
            raise Refusal(
                f"--submission iseg needs a model trained on the values {ISEG_CLASSES}, not {description.classes}"
            )

    def _offer_single_contrasts(self, cases: list[Case]) -> None:
        if self.model.description.takes_single_contrasts and not self.model.is_narrowed:
            for name in self.model.channels:
                if any(list(case.images) == [name] for case in cases):
                    log.warning("Some cases have only %s. This model takes those with --channels %s.", name, name)

    def _phantoms(self) -> Any:
        size = self.model.description.phantom_size
        if size is None:
            raise Refusal(f"{self.model.path}: is no demo model; name its scans with --input or --dataset_dir")
        log.info("No scans were named, so this run uses the demo model on generated phantoms that it has not seen.")
        self.output.records.open()
        return write_phantoms(self.phantom, self.output.records.root / "phantoms", UNSEEN_PHANTOMS, size)


def _part(text: str | None) -> tuple[int, int]:
    """(index from 0, count) from `--part 2/8`, `--part slurm`, or the ranks of torchrun."""
    if text is None:
        is_torchrun = "TORCHELASTIC_RUN_ID" in os.environ
        return (int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])) if is_torchrun else (0, 1)
    if text == "slurm" and "SLURM_ARRAY_TASK_ID" in os.environ:
        task, first, last, count = (
            int(os.environ[f"SLURM_ARRAY_TASK_{name}"]) for name in ("ID", "MIN", "MAX", "COUNT")
        )
        if last - first + 1 == count:
            return task - first, count
    if (found := re.fullmatch(r"(\d+)/(\d+)", text)) and 1 <= int(found[1]) <= int(found[2]):
        return int(found[1]) - 1, int(found[2])
    raise Refusal(f"--part is {text!r}, but must be like 2/8, or slurm within a job array that has no gaps")
