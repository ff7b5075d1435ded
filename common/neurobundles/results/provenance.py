"""The versions behind a result."""

import platform

import monai
import nibabel
import numpy
import scipy
import torch

from .. import __version__


def versions() -> dict[str, str]:
    libraries = {module.__name__: str(module.__version__) for module in (monai, torch, numpy, scipy, nibabel)}
    return {"neurobundles": __version__, "python": platform.python_version(), **libraries}
