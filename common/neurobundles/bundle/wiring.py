"""The part of a config below its settings: what a run uses of it, and what the user has changed."""

import importlib.util
import json
import re
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser, ReferenceResolver

from ..data.files import digest_of

PACKAGE = __name__.partition(".")[0]  # an export renames it
CASE_LISTS = ("dataset::data", "train::dataset::data", "validate::dataset::data")  # identified by their content
MISSING = object()


class Wiring:
    """Ids are MONAI's, with `::`. `settings` gives the values of those, which are not part of the wiring."""

    def __init__(self, config: Mapping[str, Any], stock: Mapping[str, Any], settings: Mapping[str, Any]) -> None:
        self.config, self.stock, self.settings = ConfigParser(_plain(config)), ConfigParser(_plain(stock)), settings
        for parser in (self.config, self.stock):
            for key in CASE_LISTS:
                if key in parser:
                    parser[key] = None
        self.stock.resolve_macro_and_relative_ids()

    def used_by(self, *roots: str) -> dict[str, Any]:
        """By id, `roots` and all wiring that they refer to."""
        return {key: value for key, value in _closure(self.config, roots).items() if not self._is_setting(key)}

    @cached_property
    def used(self) -> dict[str, Any]:
        return self.used_by("run", "initialize", "finalize")

    @property
    def changes(self) -> dict[str, Any]:
        """The used wiring that differs from the bundle's own, by the innermost ids that hold the difference."""
        pairs = (
            pair for key, value in self.used.items() for pair in _differences(key, self.stock.get(key, MISSING), value)
        )
        return {key.replace("::", "#"): value for key, value in sorted(dict(pairs).items())}

    @property
    def unused_changes(self) -> list[str]:
        """The ids of what the user has changed or added, and this config's run does not use."""
        ids = (key.removeprefix("::") for key, _ in _differences("", self.stock.get(), self.config.get()))
        return [key.replace("::", "#") for key in ids if not (self._is_setting(key) or self.is_used(key))]

    def is_referred_to(self, key: str) -> bool:
        """By any part of the config, used or not."""
        key = ReferenceResolver.normalize_id(key)
        return any(_is_within(key, other) or _is_within(other, key) for other in _references(self.config.get()))

    @property
    def idle_settings(self) -> list[str]:
        """Those that only replaced wiring referred to."""
        before, now = _closure(self.stock, ["run"]), _closure(self.config, ["run"])
        return [key for key in self.settings if key in before and key not in now]

    def is_used(self, key: str) -> bool:
        key = ReferenceResolver.normalize_id(key)
        return any(_is_within(key, other) or _is_within(other, key) for other in self.used)

    def target_of(self, key: str) -> Any:
        """The class or function that `key` names, through references; None for an expression."""
        config = self._followed(self.config.get(key))
        return config.get("_target_") if isinstance(config, dict) else None

    def arguments_of(self, key: str) -> dict[str, Any]:
        """A component's, to compare. Code stands as its digest, and what depends on other parts is left out."""
        config = self._followed(self.config.get(key))
        return self._plain_arguments(config) if isinstance(config, dict) else {}

    def components(self, key: str) -> Iterator[dict[str, Any]]:
        """The configs of those in a list or a pipeline, at any depth."""
        return self._components(self.config.get(key))

    def added_transforms(self, key: str) -> list[dict[str, Any]]:
        """The components within the pipeline `key` that are not ours, by name and plain arguments."""
        return [
            {"name": name, "arguments": self._plain_arguments(step, leave_out=("keys", "allow_missing_keys"))}
            for step in self.components(key)
            if not is_ours(step["_target_"]) and (name := str(step["_target_"]).rpartition(".")[2]) != "Compose"
        ]

    def user_modules(self) -> dict[str, Path]:
        """The files, by module name, of the code that is named in the wiring and that no library has installed."""
        named = set(re.findall(r'"_target_": "([\w.]+)\.\w+"', json.dumps(self.used)))
        named |= set(re.findall(r'"\$(?:import|from) ([\w.]+)', json.dumps(self.config.get())))
        return {name: file for module in sorted(named) for name, file in _local_files(module).items()}

    def _is_setting(self, key: str) -> bool:
        return key.partition("::")[0] in (*self.settings, "bundle_root")

    def _followed(self, value: Any) -> Any:
        while isinstance(value, str) and re.fullmatch(r"@[\w:]+", value):
            value = self.settings[value[1:]] if value[1:] in self.settings else self.config.get(value[1:])
        return value

    def _components(self, config: Any) -> Iterator[dict[str, Any]]:
        config = self._followed(config)
        if isinstance(config, list):
            for step in config:
                yield from self._components(step)
        elif isinstance(config, dict) and "_target_" in config and not config.get("_disabled_"):
            yield config
            yield from self._components(config.get("transforms"))

    def _plain_arguments(self, config: Mapping[str, Any], leave_out: Collection[str] = ()) -> dict[str, Any]:
        arguments = {key: _plain(self._followed(value)) for key, value in config.items() if not key.startswith("_")}
        plain = {}
        for key, value in arguments.items():
            is_code = re.search(r'"\$|"_target_"', text := json.dumps(value))
            if key not in leave_out and "@" not in text and not (is_code and is_ours(config.get("_target_"))):
                plain[key] = f"code {digest_of(value)[:8]}" if is_code else value
        return plain


def is_ours(target: Any) -> bool:
    return str(target).startswith(f"{PACKAGE}.")


def _plain(value: Any) -> Any:
    """An object from Python stands as its `repr`, which for most differs from run to run, so nothing is reused."""
    if isinstance(value, Mapping):
        return {str(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return (
        value if isinstance(value, str | int | float | None) else str(value) if isinstance(value, Path) else repr(value)
    )


def _closure(parser: ConfigParser, roots: Iterable[str]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    waiting = list(roots)
    while waiting:
        if (key := waiting.pop()) not in found and key in parser:
            found[key] = parser[key]
            waiting += _references(found[key])
    return dict(sorted(found.items()))


def _references(config: Any) -> list[str]:
    if isinstance(config, dict | list):
        return [key for part in (config.values() if isinstance(config, dict) else config) for key in _references(part)]
    return list(ReferenceResolver.match_refs_pattern(config)) if isinstance(config, str) else []


def _is_within(key: str, outer: str) -> bool:
    return f"{key}::".startswith(f"{outer}::")


def _differences(key: str, old: Any, new: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(old, dict) and isinstance(new, dict) and old.get("_target_") == new.get("_target_"):
        for name in old | new:
            yield from _differences(f"{key}::{name}", old.get(name, MISSING), new.get(name, MISSING))
    elif old != new:
        yield key, None if new is MISSING else new


def _local_files(module: str) -> dict[str, Path]:
    """`module`, and those beside it that it imports."""
    top = module.partition(".")[0]
    if top == PACKAGE or top in sys.stdlib_module_names:
        return {}
    if top == "__main__":
        script = getattr(sys.modules[top], "__file__", None)
        return {top: Path(script)} if script else {}
    spec = importlib.util.find_spec(top)
    if spec is None or not spec.has_location or not spec.origin:
        return {}
    origin = Path(spec.origin)
    if {"site-packages", "dist-packages"} & set(origin.parts) or origin.is_relative_to(sysconfig.get_path("stdlib")):
        return {}
    finder = ModuleFinder([str(origin.parents[bool(spec.submodule_search_locations)])], excludes=[PACKAGE])
    with suppress(ImportError, AttributeError, SyntaxError):  # it cannot follow namespace packages
        finder.import_hook(module)
    files = {name: getattr(found, "__file__", None) for name, found in sorted(finder.modules.items())}
    return {top: origin} | {name: Path(file) for name, file in files.items() if file}
