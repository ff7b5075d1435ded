"""Dividing labelled cases by subject."""

import re
from collections.abc import Sequence

import numpy as np

from ..data.case import Case
from ..data.errors import Refusal
from ..data.names import subject_of

FOLDS = 5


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
        if not found:  # an id from before it named the subject's folders
            found = {subject_of(case.id) for case in cases if f"_{name}_" in f"_{case.id}_"}
        if len(found) != 1:
            examples = ", ".join(case.id for case in cases[:3])
            raise Refusal(f"--{setting}: {name!r} is not the id of one labelled case; the ids are like {examples}")
        subjects |= found
    return subjects
