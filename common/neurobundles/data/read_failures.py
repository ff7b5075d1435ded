"""Turning whatever a library raises while it reads into one message that names the file and the cause."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import Refusal

# ITK and its C libraries, and the loader when there is no room for ITK itself.
NO_MEMORY = re.compile(r"(?i)bad_alloc|(failed to|cannot|couldn't) allocate|out of memory|failed to map segment")


@contextmanager
def refusing_failures(path: Path, problem: str) -> Iterator[None]:
    """`problem` says what is wrong with the file, unless the machine is to blame."""
    try:
        yield
    except Refusal:
        raise
    except Exception as error:  # the libraries raise a dozen types for a damaged file
        if is_out_of_memory(error):
            raise Refusal(f"{path}: memory ran out while reading it; free some, or give the job more") from error
        if isinstance(error, PermissionError):
            raise Refusal(f"{path}: cannot be read: {error.strerror}") from error
        cause = (str(error).strip() or type(error).__name__).splitlines()[-1]
        if isinstance(error, ImportError):
            raise Refusal(f"{path}: needs a library that cannot be loaded: {cause}") from error
        cause = re.sub(r"^ITK ERROR: \w+\(\w+\): ", "", cause)
        raise Refusal(f"{path}: {problem}: {cause}") from error


def is_out_of_memory(error: BaseException) -> bool:
    if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
        return True
    return bool(NO_MEMORY.search(str(error)))
