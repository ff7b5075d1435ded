"""Keeping what nibabel and pydicom say about a file off the terminal, where nobody could tell which file it meant."""

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

LOGGERS = {"nibabel": "nibabel.global", "pydicom": "pydicom"}


@contextmanager
def messages_of(library: str) -> Iterator[list[str]]:
    """Collect the warnings that `library` logs in this thread, and drop those that it gives through `warnings`."""
    messages: list[str] = []
    thread = threading.get_ident()

    def collect(record: logging.LogRecord) -> bool:
        if threading.get_ident() != thread:
            return True
        if record.levelno >= logging.WARNING:
            messages.append(record.getMessage())
        return False

    logger = logging.getLogger(LOGGERS[library])
    logger.addFilter(collect)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=library)
            yield messages
    finally:
        logger.removeFilter(collect)
