"""The settings at the top of a config: their typed values, and refusing keys that would do nothing."""

import difflib
import json
import logging
import re
import time
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from pydoc import locate
from typing import Any

import yaml
from monai.bundle import ConfigItem, ConfigParser

from ..data.errors import Refusal
from . import setting_types
from .invocation import Invocation
from .wiring import Wiring

log = logging.getLogger(__name__)

MONAI_KEYS = ("_meta_", "tracking_uri", "experiment_name", "run_name", "output_dir", "save_execute_config")
CONFIGS = ("train.yaml", "inference.yaml", "evaluate.yaml")


class Settings:
    """Typed values, as attributes. `changed` holds the keys that differ from the bundle's own config."""

    def __init__(self, invocation: Invocation, bundle_root: str | Path, config: str) -> None:
        self.invocation, self.bundle_root, self.config = invocation, Path(bundle_root), config
        stock = stock_config(bundle_root, config)
        defaults = defaults_in(stock)
        self.values = {key: self._typed(key, default) for key, default in defaults.items()}
        self.changed = {key for key, value in self.plain().items() if value != defaults[key]}
        self.given = {key for key in invocation.overrides if key in defaults}
        self.wiring = Wiring(invocation.parser.get(), stock, self.values)
        self.is_demo = False  # whether the run is on phantoms
        self.is_served = False  # whether MONAI Label trains the bundle's own model
        self.resources: list[Any] = []  # what must live as long as the run
        self.started = time.monotonic()
        _refuse_repeated_classes(invocation)
        self._check_keys()
        self._check_fixed_parts(stock)

    def __getattr__(self, key: str) -> Any:
        if key in vars(self).get("values", ()):
            return self.values[key]
        raise AttributeError(key)

    def get(self, key: str) -> Any:
        """None for a setting that this bundle or config does not have."""
        return self.values.get(key)

    def plain(self, *leave_out: str) -> dict[str, Any]:
        """As JSON values, to record and compare."""
        kept = {key: value for key, value in self.values.items() if key not in leave_out}
        return dict(json.loads(json.dumps(kept, default=str)))

    def hand_to_parser(self) -> None:
        """From here on, `@settings` gives this object, and `@key` the typed value."""
        resolver = self.invocation.parser.ref_resolver
        for key, value in {**self.values, "settings": self}.items():
            resolver.items[key] = ConfigItem(value, key)
            resolver.remove_resolved_content(key)
            resolver.get_resolved_content(key)

    def _typed(self, key: str, default: Any) -> Any:
        parser, convert = self.invocation.parser, setting_types.TYPES.get(key)
        value = parser.get(key, default)
        if isinstance(value, str) and re.match(r"\$.*[(@]|@\w+$", value):
            value = parser.get_parsed_content(key)
        elif convert in setting_types.TAKEN_AS_TYPED:
            given = self.invocation.overrides | (self.invocation.typed or {})
            # The parser has made `::` of every `#`, of which paths hold far more.
            value = (
                given[key]
                if given.get(key) is not None
                else value.replace("::", "#")
                if isinstance(value, str)
                else value
            )
        if value is None or (default is None and str(value) in ("null", "None")):
            if default is not None and key != "channels":
                raise Refusal(f"--{key} needs a value, such as {default}")
            return None
        try:
            return convert(value) if convert else value  # a copy of a bundle may have settings of its own
        except ValueError as error:
            raise Refusal(f"--{key} is {value!r}, but must be {error}") from error

    def _check_keys(self) -> None:
        """MONAI accepts any key. An overlay may carry those of the bundle's other configs; the command line may not."""
        wiring, others = self.wiring, [stock_config(self.bundle_root, name) for name in CONFIGS if name != self.config]
        typed = {
            key.lstrip("+").replace("::", "#") for key in self.invocation.overrides if self.invocation.is_command_line
        }
        other_settings = {key for config in others for key in defaults_in(config)}
        for_others = []
        for key in wiring.unused_changes:
            top, *nested = key.split("#")
            is_typed = any(f"{key}#".startswith(f"{one}#") for one in typed)
            is_of_others = any("#".join([top, *nested[:1]]) in ConfigParser(config) for config in others)
            is_of_others |= bool(nested) and top not in ("train", "validate") and any(top in one for one in others)
            if (top in MONAI_KEYS and not (is_typed and top in other_settings)) or _is_import(wiring.config.get(key)):
                continue
            if not is_typed and (is_of_others or wiring.is_referred_to(key)):
                for_others += (
                    [] if top in other_settings else ["#".join([top, *nested[: top in ("train", "validate")]])]
                )
                continue
            siblings = [f"{top}#{name}" for name in wiring.stock.get(top, ())] if nested else list(self.values)
            nearest = difflib.get_close_matches(key, siblings, n=1, cutoff=0.6 if is_typed else 0.88)
            if is_typed or nested or nearest:
                hint = f"did you mean --{nearest[0]}?" if nearest else f"they are: {', '.join(siblings)}"
                raise Refusal(f"--{key} is not a setting of this config; {hint}")
            log.warning("%s has no effect, as nothing refers to it.", key)
        if for_others:
            log.info("Left to the bundle's other configs: %s", ", ".join(dict.fromkeys(for_others)))
        for key in sorted(self.changed & set(wiring.idle_settings)):
            log.warning("--%s has no effect, as the part that used it was replaced.", key)

    def _check_fixed_parts(self, stock: Mapping[str, Any]) -> None:
        """A part that the method needs may get other arguments, or be a subclass, but be nothing else."""
        for key, reason in stock.get("fixed_parts", {}).items():
            if self.wiring.config.get(key) == self.wiring.stock.get(key):
                continue
            own = self.wiring.stock.get("architecture" if key == "network_def" and "architecture" in stock else key)
            needed = locate(own.get("_target_", "")) if isinstance(own, dict) else None
            found = locate(str(self.wiring.target_of(key)))
            if not (isinstance(needed, type) and isinstance(found, type) and issubclass(found, needed)):
                raise Refusal(f"{key} cannot be replaced in this bundle: {reason}")


def stock_config(bundle_root: str | Path, config: str) -> dict[str, Any]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return dict(yaml.load(Path(bundle_root, "configs", config).read_bytes(), loader))


def defaults_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings stand above `bundle_root`."""
    return dict(takewhile(lambda item: item[0] != "bundle_root", config.items()))


def _is_import(value: Any) -> bool:
    values = value if isinstance(value, list) else [value]
    return bool(values) and all(str(one).startswith(("$import ", "$from ")) for one in values)


def _refuse_repeated_classes(invocation: Invocation) -> None:
    """Of a name that a file repeats, MONAI keeps the last value."""
    for file in invocation.config_files[1:]:
        document = yaml.compose(file.read_text(encoding="utf-8").expandtabs(), yaml.SafeLoader)
        for key, value in document.value if document else ():
            names = [name.value for name, _ in value.value] if isinstance(value, yaml.MappingNode) else []
            if key.value == "labels" and len(set(names)) < len(names):
                raise Refusal(f"{file}: labels repeats a name; a list merges values, as in {{GM: [3, 42]}}")
