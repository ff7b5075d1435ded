"""What the name of a BIDS file says, by the entity table of the specification (1.11)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import Refusal
from .files import read_json
from .names import split_role, stem_of

# The entities of anatomical images and their derivatives, in the order that names must have.
ENTITIES = (
    *("sub", "ses", "task", "acq", "ce", "rec", "dir", "run", "echo", "flip", "inv", "mt", "part"),
    *("hemi", "space", "chunk", "atlas", "seg", "scale", "res", "den", "label", "desc"),
)
INDICES = ("run", "echo", "flip", "inv", "chunk")  # run-01 is run-1
CONTENT = ("seg", "label", "desc")  # these say what a derivative holds, and not which scan it is from
GRID = ("space", "res")
OWN_SPACES = ("orig", "native")


@dataclass(frozen=True, eq=False)
class BidsFile:
    path: Path
    role: str
    entities: Mapping[str, str]  # a word that is no key-value pair has the value ""
    error: str = ""

    @property
    def id(self) -> str:
        return _joined(self.entities)

    @property
    def derivative_stem(self) -> str:
        return _joined({key: value for key, value in self.entities.items() if key != "desc"})

    @property
    def is_magnitude(self) -> bool:
        return self.entities.get("part", "mag") == "mag"

    @property
    def source(self) -> dict[str, str]:
        """The entities that tell which acquisition this is or comes from, in one spelling."""
        source = {}
        for key, value in self.entities.items():
            is_default = (key, value) == ("part", "mag") or (key == "space" and value in OWN_SPACES)
            if key not in CONTENT and not is_default:
                source[key] = value.lstrip("0") if key in INDICES else value
        return source

    @property
    def grid(self) -> tuple[str, ...]:
        source = self.source
        return tuple(source.get(key, "") for key in GRID)


def parse(path: Path, session: Path, channels: Sequence[str]) -> BidsFile:
    """`session` is the file's `sub-01` or `sub-01/ses-a`."""
    name, role = split_role(stem_of(path), channels)
    entities = dict(_key_and_value(word) for word in name.split("_") if word)
    error = ""
    for key, value in map(_key_and_value, session.parts):
        named = entities.get(key, value)
        if named != value and not value.startswith(f"{named}_"):
            error = f"{path}: is named {key}-{named}, but lies in the folder {key}-{value}"
        for word in value.split("_")[1:]:  # sub-01_b is no valid label, but is one subject
            entities.pop(_key_and_value(word)[0], None)
        entities[key] = value
    order = sorted(entities, key=lambda key: ENTITIES.index(key) if key in ENTITIES else len(ENTITIES))
    return BidsFile(path, role, {key: entities[key] for key in order}, error)


def metadata_in(path: Path) -> dict[str, Any]:
    """A JSON file's fields. One that is missing or damaged has none: the names then decide."""
    try:
        content = read_json(path)
    except Refusal:
        return {}
    return content if isinstance(content, dict) else {}


def _key_and_value(word: str) -> tuple[str, str]:
    key, _, value = word.partition("-")
    return key, value


def _joined(entities: Mapping[str, str]) -> str:
    return "_".join(f"{key}-{value}" if value else key for key, value in entities.items())
