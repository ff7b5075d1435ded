"""Progress bars that stay short in a log file."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(**options: Any) -> Any:
    seconds = 0.2 if sys.stderr.isatty() else 30
    return tqdm(mininterval=seconds, maxinterval=seconds, miniters=0, smoothing=0, dynamic_ncols=True, **options)
