"""MONAI accepts any key. These checks tell of those that would do nothing, and of parts that a method needs."""

import difflib
import logging
from collections.abc import Collection, Mapping, Sequence
from pydoc import locate
from typing import Any

from monai.bundle import ConfigParser

from ..data.errors import Refusal
from .invocation import Invocation
from .wiring import Wiring

log = logging.getLogger(__name__)

SET_BY_MONAI = ("_meta_", "tracking_uri", "experiment_name", "run_name", "output_dir", "save_execute_config")
SECTIONS = ("train", "validate")


def check_unused_keys(
    wiring: Wiring, invocation: Invocation, other_configs: Sequence[Mapping[str, Any]], other_settings: Collection[str]
) -> None:
    """An overlay may carry the keys of the bundle's other configs. The command line may not."""
    typed = [key.lstrip("+").replace("::", "#") for key in invocation.overrides if invocation.is_command_line]
    left_to_others = []
    for key in wiring.unused_changes:
        part = _part_of(key)
        is_typed = any(f"{key}#".startswith(f"{one}#") for one in typed)
        is_other_setting = part in other_settings
        if _is_import(wiring.config.get(key)) or (part in SET_BY_MONAI and not (is_typed and is_other_setting)):
            continue
        if is_typed:
            _refuse(wiring, key, cutoff=0.6)
        if wiring.is_referred_to(key) or any(part in ConfigParser(config) for config in other_configs):
            left_to_others += [] if is_other_setting else [part]
        elif "#" in key or difflib.get_close_matches(key, list(wiring.settings), cutoff=0.88):
            _refuse(wiring, key, cutoff=0.88)
        else:
            log.warning("%s has no effect, as nothing refers to it.", key)
    if left_to_others:
        log.info("Left to the bundle's other configs: %s", ", ".join(dict.fromkeys(left_to_others)))


def check_fixed_parts(wiring: Wiring) -> None:
    """A part that the method needs may get other arguments, or be a subclass, but be nothing else."""
    for key, reason in wiring.stock.get("fixed_parts", {}).items():
        if wiring.config.get(key) == wiring.stock.get(key):
            continue
        own = wiring.stock.get("architecture" if key == "network_def" and "architecture" in wiring.stock else key)
        needed = locate(own.get("_target_", "")) if isinstance(own, dict) else None
        found = locate(str(wiring.target_of(key)))
        if not (isinstance(needed, type) and isinstance(found, type) and issubclass(found, needed)):
            raise Refusal(f"{key} cannot be replaced in this bundle: {reason}")


def _part_of(key: str) -> str:
    """Such as `optimizer` for `optimizer#lr`, and `train#trainer` for `train#trainer#amp`."""
    names = key.split("#")
    return "#".join(names[:2] if names[0] in SECTIONS else names[:1])


def _is_import(value: Any) -> bool:
    values = value if isinstance(value, list) else [value]
    return bool(values) and all(str(one).startswith(("$import ", "$from ")) for one in values)


def _refuse(wiring: Wiring, key: str, cutoff: float) -> None:
    top, _, nested = key.partition("#")
    known = [f"{top}#{name}" for name in wiring.stock.get(top, ())] if nested else list(wiring.settings)
    nearest = difflib.get_close_matches(key, known, n=1, cutoff=cutoff)
    hint = f"did you mean --{nearest[0]}?" if nearest else f"they are: {', '.join(known)}"
    raise Refusal(f"--{key} is not a setting of this config; {hint}")
