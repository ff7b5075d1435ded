"""MONAI bundles that segment brain MRI. `load` gives a trained one to use from Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .data.errors import Refusal

if TYPE_CHECKING:
    from .api import Model, Segmentation, load

__all__ = ["Model", "Refusal", "Segmentation", "load"]
__version__ = "0.3.0"


def __getattr__(name: str) -> Any:
    """PyTorch takes seconds to import, and `neurobundles --help` should not."""
    if name in __all__:
        return getattr(import_module(".api", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
