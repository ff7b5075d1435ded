"""Paths as results show them. People share those, and an absolute path holds its user's name."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ..data.names import printable


class ShortPaths:
    """Shows a path relative to the first of `roots` that holds it, and any other by its name."""

    def __init__(self, roots: Iterable[Path]) -> None:
        self.roots = [form for root in roots for form in _forms_of(root)]

    def of(self, path: Path) -> str:
        for root in self.roots:
            if path.is_absolute() == root.is_absolute() and path != root and path.is_relative_to(root):
                relative = path.relative_to(root)
                if ".." not in relative.parts:
                    return printable(relative.as_posix())
        return printable(path.name)

    def within(self, text: str, files: Iterable[Path] = ()) -> str:
        """A message whose paths lie below the roots or beside `files`."""
        beside = [form for file in files for form in _forms_of(file.parent)]
        for folder in [*self.roots, *sorted(beside, key=lambda path: -len(path.parts))]:
            if folder.name:
                prefix = re.escape(str(folder))
                text = re.sub(rf"(?<![\w./\\-]){prefix}{re.escape(os.sep)}", "", text)
                if folder.is_absolute():
                    text = re.sub(rf"(?<![\w./\\-]){prefix}(?![\w.-])", folder.name.replace("\\", r"\\"), text)
        return printable(text)


def as_typed_or_name(value: Any) -> Any:
    """Settings or wiring, with each path that leaves the working folder cut to its name."""
    if isinstance(value, Mapping):
        return {key: as_typed_or_name(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [as_typed_or_name(part) for part in value]
    if isinstance(value, str | Path):
        path = Path(value)
        return printable(path.name if path.is_absolute() or ".." in path.parts else str(value))
    return value


def _forms_of(folder: Path) -> list[Path]:
    return list(dict.fromkeys([folder, folder.absolute(), folder.resolve()]))
