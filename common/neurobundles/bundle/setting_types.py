"""Every setting's type. A converter takes what YAML, Python or the command line gave, or says what it must be."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ..data.labels import MAX_CLASSES, MAX_VALUE
from ..data.names import contrast_name
from ..runtime import checked_device

TRUTH = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
MAX_RANGE = 100_000


def number(value: Any) -> float:
    try:
        if 0 <= (converted := float(str(value))) < math.inf:
            return converted
    except ValueError:
        pass
    raise ValueError("a number that is not negative")


def share(value: Any) -> float:
    if number(value) > 1:
        raise ValueError("at most 1")
    return number(value)


def positive_number(value: Any) -> float:
    if number(value) == 0:
        raise ValueError("more than 0")
    return number(value)


def count(value: Any, least: int = 1) -> int:
    if not str(value).isdecimal() or int(value) < least:
        raise ValueError(f"a whole number from {least} up")
    return int(value)


def counts(value: Any) -> list[int]:
    return [count(word) for word in words(value)]


def flag(value: Any) -> bool:
    if str(value).lower() not in TRUTH:
        raise ValueError("true or false")
    return TRUTH[str(value).lower()]


def path(value: Any) -> Path:
    if not isinstance(value, str | int | os.PathLike) or value in ("", True):
        raise ValueError("one path; name a folder or a case list for several cases")
    return Path(str(value)).expanduser()


def words(value: Any) -> tuple[str, ...]:
    """A tuple, in which MONAI looks for no references."""
    parts = value if isinstance(value, list | tuple) else str(value).strip("[]() ").split(",")
    found = tuple(word for part in parts if (word := str(part).strip(" '\"")))
    if not found:
        raise ValueError("a list such as a,b")
    return found


def contrasts(value: Any) -> tuple[str, ...]:
    names = tuple(map(contrast_name, words(value)))
    if len(set(names)) < len(names):
        raise ValueError("a list without repeats")
    return names


def fold(value: Any) -> int | str:
    if str(value) not in ("0", "1", "2", "3", "4", "all"):
        raise ValueError("0 to 4, or all")
    return "all" if value == "all" else int(value)


def labels(value: Any) -> dict[str, int | list[int]]:
    """Class names, each with one value or with a list of them. A class whose value is 0 is the background anyway."""
    classes: dict[str, list[int]] = {}
    for name, text in value.items() if isinstance(value, Mapping) else _named_parts(str(value)):
        if str(name) in classes:
            raise ValueError(f'without a repeated name; a list merges values, as in "{{{name}: [3, 42]}}"')
        classes[str(name)] = list(dict.fromkeys(_label_values(str(text))))
    classes = {name: values for name, values in classes.items() if values[0] or len(values) > 1}
    classes = {name: values for name, values in classes.items() if not (0 in values and name.lower() == "background")}
    every = [one for values in classes.values() for one in values]
    if (
        not 0 < len(classes) <= MAX_CLASSES
        or len(set(every)) < len(every)
        or not 0 < min(every) <= max(every) <= MAX_VALUE
    ):
        raise _not_labels()
    return {name: values if len(values) > 1 else values[0] for name, values in classes.items()}


def single_labels(value: Any) -> dict[str, Any]:
    converted = labels(value)
    if any(isinstance(values, list) for values in converted.values()):
        raise ValueError("one value for each class")
    return converted


def _named_parts(text: str) -> Iterator[tuple[str, str]]:
    first, *parts = re.split(r"(?:^|,)([^,:=\[\]()]+)[:=]", " ".join(text.split()).strip("{} "))
    if first.strip():
        raise _not_labels()
    return zip((name.strip(" '\"") for name in parts[::2]), parts[1::2], strict=True)


def _label_values(text: str) -> Iterator[int]:
    for word in text.strip("[]() ,").split(","):
        found = re.fullmatch(r"(\d+)(?:\s*(?:-|–|\.\.)\s*(\d+))?", word.strip(" '\""))
        if not found or not 0 <= int(found[2] or found[1]) - int(found[1]) < MAX_RANGE:
            raise _not_labels()
        yield from range(int(found[1]), int(found[2] or found[1]) + 1)


def _not_labels() -> ValueError:
    return ValueError('class names, each with its own values, such as "{left: 17, GM: [3, 42, 1000-1035]}"')


SETTINGS_BY_TYPE: dict[Callable[[Any], Any], str] = {
    path: "input dataset_dir output_dir ckpt_dir init_from decathlon_dir label_maps_dir",
    flag: "augment balanced clip_outliers coordinates dense fine_tune force identity_start mirror patience"
    " probabilities raw_centroids reuse_patches save_stripped single_contrasts strip",
    count: "batch_size crop_size max_epochs patch_size phantom_size slices steps_per_epoch tile_size val_batches"
    " val_interval voxels_per_class window",
    partial(count, least=0): "seed sample_seed",
    counts: "outer_fluid scales stride white_matter",
    number: "dice_weight dropout freeze_norm_at learning_rate min_blob_mm3 momentum test_fraction val_fraction"
    " weight_decay",
    share: "effect_chance slices_until synthetic_share",
    positive_number: "max_minutes voxel_mm",
    str: "classes combine optimizer_name part precision prior_correction schedule submission variant",
    words: "series test_cases val_cases",
    contrasts: "channels",
    labels: "labels",
    single_labels: "output_labels",
    fold: "fold",
    checked_device: "device",
}
TYPES = {name: convert for convert, names in SETTINGS_BY_TYPE.items() for name in names.split()}
TAKEN_AS_TYPED = (path, words, labels, single_labels)  # MONAI's command line would alter these
