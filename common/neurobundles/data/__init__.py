"""Cases, volumes, label codes and phantoms. Imports nothing else of the package."""
