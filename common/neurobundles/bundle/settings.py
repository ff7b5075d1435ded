"""The settings at the top of a config, as typed values."""

import json
import logging
import re
import time
from collections.abc import Mapping
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigItem

from ..data.errors import Refusal
from . import setting_types
from .invocation import Invocation
from .keys import check_fixed_parts, check_unused_keys
from .wiring import Wiring

log = logging.getLogger(__name__)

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
        others = [stock_config(bundle_root, name) for name in CONFIGS if name != config]
        other_settings = {key for other in others for key in defaults_in(other)}
        check_unused_keys(self.wiring, invocation, others, other_settings)
        check_fixed_parts(self.wiring)
        for key in sorted(self.changed & set(self.wiring.idle_settings)):
            log.warning("--%s has no effect, as the part that used it was replaced.", key)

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
            if given.get(key) is not None:
                value = given[key]
            elif isinstance(value, str):
                value = value.replace("::", "#")  # the parser has made `::` of every `#`, of which paths hold far more
        if value is None or (default is None and str(value) in ("null", "None")):
            if default is not None and key != "channels":
                raise Refusal(f"--{key} needs a value, such as {default}")
            return None
        try:
            return convert(value) if convert else value  # a copy of a bundle may have settings of its own
        except ValueError as error:
            raise Refusal(f"--{key} is {value!r}, but must be {error}") from error


def stock_config(bundle_root: str | Path, config: str) -> dict[str, Any]:
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return dict(yaml.load(Path(bundle_root, "configs", config).read_bytes(), loader))


def defaults_in(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings stand above `bundle_root`."""
    return dict(takewhile(lambda item: item[0] != "bundle_root", config.items()))


def _refuse_repeated_classes(invocation: Invocation) -> None:
    """Of a name that a file repeats, MONAI keeps the last value."""
    for file in invocation.config_files[1:]:
        document = yaml.compose(file.read_text(encoding="utf-8").expandtabs(), yaml.SafeLoader)
        for key, value in document.value if document else ():
            names = [name.value for name, _ in value.value] if isinstance(value, yaml.MappingNode) else []
            if key.value == "labels" and len(set(names)) < len(names):
                raise Refusal(f"{file}: labels repeats a name; a list merges values, as in {{GM: [3, 42]}}")
