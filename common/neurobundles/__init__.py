"""Shared code of the neurobundles MONAI bundles, which segment brain MRI."""

__version__ = "0.2.0"
