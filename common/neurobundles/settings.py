"""The settings at the top of a config: refusing misspelt ones, and giving each its type.

MONAI accepts any `--key`, and its command line turns `false` into text, `2024_01` into a number and
`scan#2.nii` into `scan`. `check_settings`, the first item of every `run`, undoes that.
"""

import difflib
import gc
import inspect
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigParser

from .data.errors import Refusal
from .data.labels import MAX_CLASSES, MAX_VALUE
from .data.names import contrast_name
from .inference.devices import checked_device

MONAI_OPTIONS: tuple[str, ...] = (
    "config_file",
    "meta_file",
    "logging_file",
    "args_file",
    "run_id",
    "init_id",
    "final_id",
)
MONAI_OPTIONS += ("tracking", "tracking_uri", "experiment_name", "run_name")
TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}


class Settings(dict[str, Any]):
    """Checked values by key. `changed` holds the keys that differ from the bundle's own config."""

    changed: frozenset[str] = frozenset()

    def without(self, *keys: str) -> dict[str, Any]:
        """The other settings as plain JSON values, to record and compare."""
        plain: dict[str, Any] = json.loads(json.dumps({k: v for k, v in self.items() if k not in keys}, default=str))
        return plain


def bundle_root() -> str:
    """The running bundle's folder, which MONAI puts on `sys.path` and does not otherwise tell."""
    for entry in sys.path[1:]:
        if (Path(entry) / "configs" / "metadata.json").is_file():
            return entry
    raise Refusal("The bundle's folder was not found; give it as --bundle_root")


def check_settings(
    bundle_root: str, config: str, other_defaults: Callable[[Settings], Mapping[str, Any]] = lambda _: {}
) -> Settings:
    """Check the keys above `bundle_root` in the bundle's `config`; from here on, `@key` gives the checked value.

    `other_defaults` gives values for settings that the user has left alone.
    """
    parser = _running_parser()
    stock = _config(bundle_root, config)
    defaults = _above_wiring(stock)
    typed = _typed_on_command_line()
    if typed:
        gc.freeze()  # the libraries' objects outlive this command, and searching them at its exit takes a second
    _check_keys(parser, stock, defaults, typed)
    settings = Settings()
    for key, default in defaults.items():
        value = parser.get(key, default)
        if _is_computed(value):
            value = parser.get_parsed_content(key)
        elif _kind(key, default) in (_path, _words):
            value = typed.get(key, value)
        settings[key] = parser.ref_resolver.resolved_content[key] = _converted(key, value, default)
    settings.changed = frozenset(key for key, default in defaults.items() if settings[key] != default)
    left_alone = defaults.keys() - settings.changed - typed.keys()
    for key, value in other_defaults(settings).items():
        if key in left_alone:
            settings[key] = parser.ref_resolver.resolved_content[key] = value
    settings.update({key: value for key, value in typed.items() if "#" in key or "::" in key})
    return settings


def defaults_of(bundle_root: str | Path, config: str) -> dict[str, Any]:
    return _above_wiring(_config(bundle_root, config))


def _config(bundle_root: str | Path, config: str) -> dict[str, Any]:
    return dict(yaml.safe_load(Path(bundle_root, "configs", config).read_bytes()))


def _above_wiring(config: Mapping[str, Any]) -> dict[str, Any]:
    return dict(takewhile(lambda item: item[0] != "bundle_root", config.items()))


def _running_parser() -> Any:
    """A config cannot hand its own parser to a component, so look for it among the callers."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(caller := frame.f_locals.get("self"), ConfigParser):
            return caller
        frame = frame.f_back
    raise RuntimeError("check_settings works only as an item of a bundle's config")


def _typed_on_command_line() -> dict[str, str]:
    """Each `--key` with its text as typed; nothing when another program is running the bundle."""
    typed, words = {}, sys.argv[1:]
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        if word.startswith("--") and len(word) > 2:
            key, equals, value = word[2:].partition("=")
            typed[key.replace("-", "_")] = value if equals else "" if following.startswith("--") else following
    return typed if "config_file" in typed else {}


def _check_keys(parser: Any, stock: dict[str, Any], defaults: Iterable[str], typed: Iterable[str]) -> None:
    referred = set(re.findall(r"@(\w+)", str(parser.config)))
    for key in [*typed, *parser.config]:
        top, *nested = re.split("#|::", key)
        if top in MONAI_OPTIONS or ((top in stock or top in referred) and _can_take(stock.get(top), nested)):
            continue
        # An overlay may carry another config's settings, so only a near miss counts there.
        nearest = difflib.get_close_matches(top, list(defaults), n=1, cutoff=0.6 if key in typed else 0.88)
        if key in typed or nearest:
            hint = f"did you mean --{nearest[0]}?" if nearest else f"they are: {', '.join(defaults)}"
            raise Refusal(f"--{key} is not a setting of this config; {hint}")


def _can_take(item: Any, path: list[str]) -> bool:
    if not path or item is None:
        return True
    children = {str(index): child for index, child in enumerate(item)} if isinstance(item, list) else item
    return isinstance(children, dict) and path[0] in children and _can_take(children[path[0]], path[1:])


def _is_computed(value: Any) -> bool:
    return isinstance(value, str) and bool(re.match(r"\$.*[(@]|@\w+$", value))


def _converted(key: str, value: Any, default: Any) -> Any:
    if value is None or (default is None and str(value) in ("null", "None")):
        if default is not None and key != "channels":
            raise Refusal(f"--{key} needs a value, such as {default}")
        return None
    try:
        return _kind(key, default)(value)
    except ValueError as error:
        raise Refusal(f"--{key} is {value!r}, but must be {error}") from error


def _kind(key: str, default: Any) -> Callable[[Any], Any]:
    return _path if key.endswith("_dir") else KINDS.get(key) or BY_DEFAULT[type(default)]


def _number(value: Any) -> float:
    try:
        if 0 <= (number := float(str(value))) < math.inf:
            return number
    except ValueError:
        pass
    raise ValueError("a number that is not negative")


def _minutes(value: Any) -> float:
    if _number(value) == 0:
        raise ValueError("more than 0")
    return _number(value)


def _count(value: Any, least: int = 1) -> int:
    if not str(value).isdecimal() or int(value) < least:
        raise ValueError(f"a whole number from {least} up")
    return int(value)


def _flag(value: Any) -> bool:
    if str(value).lower() not in TRUTH:
        raise ValueError("true or false")
    return TRUTH[str(value).lower()]


def _path(value: Any) -> Path:
    if not isinstance(value, str | int | os.PathLike) or value in ("", True):
        raise ValueError("one path; name a folder or a case list for several cases")
    return Path(str(value)).expanduser()


def _words(value: Any) -> list[str]:
    parts = value if isinstance(value, list | tuple) else str(value).strip("[]() ").split(",")
    words = [word for part in parts if (word := str(part).strip(" '\""))]
    if not words:
        raise ValueError("a list such as a,b")
    return words


def contrast_list(value: Any) -> list[str]:
    channels = [contrast_name(word) for word in _words(value)]
    if len(set(channels)) < len(channels):
        raise ValueError("a list without repeats")
    return channels


def _fold(value: Any) -> int | str:
    if str(value) not in ("0", "1", "2", "3", "4", "all"):
        raise ValueError("0 to 4, or all")
    return "all" if value == "all" else int(value)


def _labels(value: Any) -> dict[str, int]:
    parts = [re.split("[:=]", part) for part in _words(str(value).strip("{} "))]
    try:
        pairs = value.items() if isinstance(value, dict) else parts
        labels = {str(name).strip(" '\""): _count(str(code).strip(), 0) for name, code in pairs}
    except ValueError:
        labels = {}
    labels = {name: code for name, code in labels.items() if code}  # 0 is background anyway
    if not 0 < len(set(labels.values())) == len(labels) <= MAX_CLASSES or max(labels.values()) > MAX_VALUE:
        raise ValueError('class names, each with its own value, such as "{left: 48, right: 47}"')
    return labels


BY_DEFAULT: dict[type, Callable[[Any], Any]] = {
    bool: _flag,
    int: _count,
    float: _number,
    str: str,
    list: lambda value: [_count(word) for word in _words(value)],
    type(None): _count,
}
KINDS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("input", "init_from"), _path),
    **dict.fromkeys(("val_cases", "test_cases"), _words),
    **dict.fromkeys(("submission", "part"), str),
    **dict.fromkeys(("stride", "white_matter", "outer_fluid"), BY_DEFAULT[list]),
    "channels": contrast_list,
    **dict.fromkeys(("labels", "output_labels"), _labels),
    "fold": _fold,
    "max_minutes": _minutes,
    "seed": lambda value: _count(value, 0),
    "device": checked_device,
}
