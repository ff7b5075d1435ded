"""How the running config was called.

MONAI hands a component neither its parser nor the merged config, and its command line changes what was typed: `false`
stays text, `2024_01` becomes a number and `scan#2.nii` becomes `scan`. So this one place looks among the callers.
"""

import inspect
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

import monai.bundle
from monai.bundle import ConfigParser
from monai.utils import ensure_tuple


@dataclass(frozen=True)
class Invocation:
    parser: Any
    config_files: tuple[Path, ...] = ()
    overrides: dict[str, Any] = field(default_factory=dict)  # the keyword arguments, as MONAI got them
    typed: dict[str, str] | None = None  # their text, if they came from MONAI's own command line

    @property
    def is_command_line(self) -> bool:
        """If so, the process is the bundle's own."""
        return self.typed is not None

    @classmethod
    def running(cls) -> "Invocation":
        callers = list(_callers())
        parsers = (
            frame.f_locals.get("self") for frame in callers if frame.f_code is ConfigParser.get_parsed_content.__code__
        )
        parser = next(parsers, None)
        if parser is None:
            raise RuntimeError("This works only as an item of a bundle's config")
        run = next((frame for frame in callers if frame.f_code is inspect.unwrap(monai.bundle.run).__code__), None)
        if run is None or run.f_back is None or getattr(run.f_locals.get("workflow"), "parser", parser) is not parser:
            return cls(parser)
        files = tuple(Path(file) for file in ensure_tuple(run.f_locals["config_file"]) if file)
        is_command_line = run.f_back.f_globals["__name__"] == "fire.core" and any(
            getattr(frame.f_globals.get("__spec__"), "name", None) == "monai.bundle.__main__" for frame in callers
        )
        return cls(parser, files, dict(run.f_locals["override"]), _typed() if is_command_line else None)


def _callers() -> Iterator[FrameType]:
    frame = inspect.currentframe()
    while frame is not None:
        yield frame
        frame = frame.f_back


def _typed() -> dict[str, str]:
    typed, words = {}, sys.argv[1:]
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        if word.startswith("--") and len(word) > 2:
            key, equals, value = word[2:].partition("=")
            typed[key.replace("-", "_")] = value if equals else "" if following.startswith("--") else following
    return typed
