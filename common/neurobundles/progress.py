"""Progress bars that stay short in a log file."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(seconds_in_a_log: float = 30, **options: Any) -> Any:
    seconds = 0.2 if sys.stderr.isatty() else seconds_in_a_log
    return tqdm(mininterval=seconds, maxinterval=seconds, miniters=0, smoothing=0, dynamic_ncols=True, **options)


def with_progress[T](items: Iterable[T], what: str, total: int | None = None) -> Iterable[T]:
    """Shows a bar only if the loop turns out to take a while."""
    return progress_bar(5, iterable=items, desc=what, total=total, delay=2, leave=False)
