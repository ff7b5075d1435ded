"""One file per architecture: plain torch modules that import nothing else of the package."""
