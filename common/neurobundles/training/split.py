"""Dividing labelled cases by subject."""

import atexit
import logging
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from ..data.case import Case
from ..data.errors import Refusal
from ..data.finding import as_items, find_cases, labelled
from ..data.names import subject_of
from ..data.phantoms import Phantom, write_phantoms
from ..settings import Settings

log = logging.getLogger(__name__)

FOLDS = 5
TRAINING_PHANTOMS = range(1, 11)


class Split:
    """The cases of `dataset_dir`, or phantoms without one. Nothing is listed until a part is asked for."""

    def __init__(self, settings: Settings, phantom: Callable[[int, int], Phantom]) -> None:
        self.settings, self.phantom = settings, phantom

    @property
    def train(self) -> list[dict[str, Any]]:
        return as_items(self._parts[0])

    @property
    def val(self) -> list[dict[str, Any]]:
        return as_items(self._parts[1])

    @property
    def test(self) -> list[dict[str, Any]]:
        return as_items(self._parts[2])

    @cached_property
    def _parts(self) -> list[list[Case]]:
        source = self.settings["dataset_dir"]
        if source is None:
            log.info("No --dataset_dir was given, so this run trains a demo model on generated phantoms.")
            source = Path(tempfile.mkdtemp(prefix="phantoms-"))
            atexit.register(shutil.rmtree, source, ignore_errors=True)
            write_phantoms(self.phantom, source, TRAINING_PHANTOMS, self.settings["phantom_size"])
        cases = labelled(find_cases(source, self.settings["channels"] or ()), source)
        keys = ("seed", "fold", "val_cases", "test_cases", "val_fraction", "test_fraction")
        return split_cases(cases, **{key: self.settings[key] for key in keys})


def split_cases(
    cases: Sequence[Case],
    seed: int,
    fold: int | str | None = None,
    val_cases: Sequence[str] | None = None,
    test_cases: Sequence[str] | None = None,
    val_fraction: float = 0.0,
    test_fraction: float = 0.0,
) -> list[list[Case]]:
    """Training, validation and test cases. Naming one scan of a subject places all of that subject's."""
    val, test = _named(cases, "val_cases", val_cases), _named(cases, "test_cases", test_cases)
    if both := val & test:
        raise Refusal(f"{min(both)} is in both --val_cases and --test_cases")
    if fold is not None and val:
        raise Refusal("--fold chooses the validation cases, so it cannot be combined with --val_cases")
    everyone = sorted({subject_of(case.id) for case in cases})
    free = [str(subject) for subject in np.random.default_rng(seed).permutation(everyone) if subject not in val | test]
    if isinstance(fold, int):
        if len(free) < FOLDS:
            raise Refusal(f"--fold needs at least {FOLDS} subjects, but there are {len(free)}")
        val = set(free[fold::FOLDS])
    elif fold is None:
        for held_out, fraction in ((val, val_fraction), (test, test_fraction)):
            if not held_out and fraction:
                count = min(max(1, round(fraction * len(everyone))), len(free) - 1)
                held_out.update(free.pop() for _ in range(count))
    parts = [[case for case in cases if subject_of(case.id) in part] for part in ({*everyone} - val - test, val, test)]
    if not parts[0]:
        raise Refusal("--val_cases and --test_cases leave no case to train on")
    return parts


def _named(cases: Sequence[Case], setting: str, names: Sequence[str] | None) -> set[str]:
    """The subjects behind case ids. A bare number stands for the one id that ends in it."""
    subjects = set()
    for name in names or ():
        found = {subject_of(case.id) for case in cases if name in (case.id, subject_of(case.id))}
        if not found and name.isdecimal():
            found = {subject_of(case.id) for case in cases if re.search(rf"(?<!\d)0*{int(name)}$", case.id)}
        if len(found) != 1:
            examples = ", ".join(case.id for case in cases[:3])
            raise Refusal(f"--{setting}: {name!r} is not the id of one labelled case; the ids are like {examples}")
        subjects |= found
    return subjects
