"""The conventions of Decathlon and nnU-Net data sets: `dataset.json`, and channels numbered `_0000`."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from .case import Case
from .case_ids import absolute
from .entries import Entry, place_of
from .errors import Refusal
from .files import read_json
from .generic_names import COUNTED_WORDS, is_generic
from .names import CONTRASTS, UNNAMED, contrast_name

NORMALISATIONS = ("zscore", "nonorm", "rescale_to_0_1", "rgb_to_0_1")


@dataclass(frozen=True)
class DatasetJson:
    channels: tuple[str, ...] = ()
    class_names: Mapping[int, str] = field(default_factory=dict)
    ignore_value: int | None = None

    def applied_to(self, case: Case) -> Case:
        stacked = () if self.channels == (UNNAMED,) else self.channels
        return replace(case, stacked=stacked, class_names=self.class_names, ignore_value=self.ignore_value)


def read_dataset_json(root: Path, model_channels: Sequence[str]) -> DatasetJson:
    """The description in `root`, or beside it if that is `imagesTr` or `imagesTs`."""
    path = root / "dataset.json"
    if not path.is_file() and absolute(root).name in ("imagesTr", "imagesTs"):
        path = absolute(root).with_name("dataset.json")
    if not path.is_file():
        return DatasetJson()
    content = read_json(path)
    try:
        channels = content.get("channel_names") or content.get("modality") or {}
        names: dict[int, str] = {}
        for key, value in content.get("labels", {}).items():
            if key.isdigit():
                names[int(key)] = str(value)
            elif not isinstance(value, list):  # nnU-Net's regions are lists, and name no one value
                names[int(value)] = key
        contrasts = [contrast_name(channels[key]) for key in sorted(channels, key=int)]
    except (AttributeError, TypeError, ValueError) as error:
        raise Refusal(f"{path}: is not a Decathlon or nnU-Net description: {error}") from error
    ignore_value = next((value for value, name in names.items() if name == "ignore"), None)
    class_names = {value: name for value, name in names.items() if value != ignore_value}
    return DatasetJson(_distinct(contrasts, model_channels), class_names, ignore_value)


def numbered_channels(entries: list[Entry], names: Sequence[str], model_channels: Sequence[str]) -> list[Entry]:
    """Read `case_0000` and `case_0001` as channels, called `names` if the data set gives them."""
    numbers: dict[str, set[int]] = defaultdict(set)
    for entry in filter(_is_numbered, entries):
        numbers[entry.id[:-5]].add(int(entry.id[-4:]))
    are_several = sum(0 in found for found in numbers.values()) > 1

    def renamed(entry: Entry) -> Entry:
        case_id, name, number = entry.id[:-5], entry.name[:-5], int(entry.id[-4:])
        found = numbers[case_id]
        is_declared = max(found) < len(names)
        if not is_declared and (0 not in found or is_generic(name) or name.lower() in COUNTED_WORDS):
            return entry
        if is_declared or are_several or len(found) in (1, len(model_channels)):
            role = names[number] if number < len(names) else entry.id[-4:]
            return replace(entry, id=case_id, name=name, role=role, sessions=(place_of(entry.folders, name),))
        # These count cases. The first keeps the id that it had while it was alone.
        return replace(entry, id=case_id) if number == 0 else entry

    return [renamed(entry) if _is_numbered(entry) else entry for entry in entries]


def _is_numbered(entry: Entry) -> bool:
    is_unnamed_file = entry.role == UNNAMED and not entry.series
    return is_unnamed_file and bool(re.search(r"._00\d\d$", entry.name)) and entry.id.endswith(entry.name[-5:])


def _distinct(names: list[str], model_channels: Sequence[str]) -> tuple[str, ...]:
    """A channel goes by its number where its name is repeated, or only says how nnU-Net normalises it."""
    if len(names) == 1 and names[0] not in CONTRASTS.values():  # such as Decathlon's "MRI"
        return (UNNAMED,)
    distinct = []
    for number, name in enumerate(names):
        is_normalisation = name.lower() in NORMALISATIONS and name not in model_channels
        is_repeated = [other.lower() for other in names].count(name.lower()) > 1
        distinct.append(f"{number:04}" if is_normalisation or is_repeated else name)
    return tuple(distinct)
