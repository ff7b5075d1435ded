"""Locks between runs that share a folder, on file systems that have them."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock


def has_locks(folder: Path) -> bool:
    """NFS without its lock daemon has none. Nobody else holds a new name, so failing to lock one tells."""
    probe = folder / f".lock-{secrets.token_hex(4)}"
    try:
        with FileLock(probe, timeout=0):
            return True
    except (OSError, NotImplementedError):
        return False
    finally:
        probe.unlink(missing_ok=True)


@contextmanager
def locked(path: Path, is_possible: bool, timeout: float = -1) -> Iterator[None]:
    if is_possible:
        with FileLock(path, timeout=timeout):
            yield
    else:
        yield
