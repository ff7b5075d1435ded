"""Puts the bundles into the wheel, inside the package. All else is in setup.cfg."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

# By name, so that a model someone trained in this checkout never ends up in a wheel.
SHIPPED = ("*/configs/*", "*/docs/*", "*/LICENSE", "hippocampus/models/model.pt", "brain_tissue/models/model.pt")


class BuildWithBundles(build_py):
    def run(self) -> None:
        super().run()
        for source in (path for pattern in SHIPPED for path in Path("bundles").glob(pattern)):
            target = Path(self.build_lib, "neurobundles", source)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)


setup(cmdclass={"build_py": BuildWithBundles})
