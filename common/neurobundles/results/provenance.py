"""The versions and the code behind a result."""

import platform
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import monai
import nibabel
import numpy
import scipy
import torch

from .. import __version__
from ..data.files import checksum


def versions() -> dict[str, str]:
    libraries = {module.__name__: str(module.__version__) for module in (monai, torch, numpy, scipy, nibabel)}
    return {"neurobundles": __version__, "python": platform.python_version(), **libraries}


def code_checksum(paths: Iterable[Path]) -> str:
    """Of Python modules, and of those in packages."""
    return checksum(file for path in paths for file in (sorted(path.rglob("*.py")) if path.is_dir() else [path]))


@cache
def package_checksum() -> str:
    """A checkout's code changes while its version stays."""
    package = Path(__file__).parents[1]
    return code_checksum(
        [package, *(file for part in ("extraction", "methods") for file in sorted((package / part).rglob("*.pt")))]
    )
