"""Label values as users store them, and the class numbers 0, 1, 2, ... that networks use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from .case import Case
from .errors import Refusal
from .reading import Volume, read_volume

MAX_CLASSES = 254
MAX_VALUE = 2**31 - 1
ISEG_CLASSES = {"CSF": 10, "GM": 150, "WM": 250}
TISSUES = ("csf", "cortex", "white_matter", "ventricles", "cerebellum", "deep_grey", "brain_stem")
FETA_CLASSES = {name: value for value, name in enumerate(TISSUES, start=1)}
SIDE_CLASSES = {"left": 1, "right": 2}
IGNORED_CLASS = 255  # the class number of voxels that count in neither loss nor scores


@dataclass(frozen=True)
class LabelScheme:
    """Which values in label files make each class, in the order of the class numbers from 1."""

    values: Mapping[str, Sequence[int]]
    others_are_background: bool = False  # if not, any other value is an error

    @classmethod
    def of(cls, labels: Mapping[str, int | Sequence[int]], others_are_background: bool = False) -> "LabelScheme":
        lists = {name: [value] if isinstance(value, int) else list(value) for name, value in labels.items()}
        return cls(lists, others_are_background)

    @property
    def mask_values(self) -> dict[str, int]:
        """A merged class is written with the first of its values."""
        return {name: values[0] for name, values in self.values.items()}

    @property
    def all_values(self) -> list[int]:
        return [value for values in self.values.values() for value in values]


def read_label(case: Case, reference: Volume, classes: Mapping[str, int] | None = None) -> np.ndarray:
    """The case's whole label values in RAS order. A file per side gets the values that `classes` gives the sides."""
    if "label" in case.labels:
        return _whole_numbers(read_volume(case.labels["label"], like=reference))
    if missing := SIDE_CLASSES.keys() - case.labels.keys():
        raise Refusal(f"{case.path}: case {case.id} has no label file for the {' or '.join(sorted(missing))} side")
    left, right = (_whole_numbers(read_volume(case.labels[side], like=reference)) != 0 for side in SIDE_CLASSES)
    if np.count_nonzero(left & right) > 0:
        raise Refusal(f"{case.labels['left']} and {case.labels['right']} mark some of the same voxels")
    values = SIDE_CLASSES | {name.lower(): value for name, value in (classes or {}).items()}
    return np.asarray(left * np.int32(values["left"]) + right * np.int32(values["right"]))


def _whole_numbers(volume: Volume) -> np.ndarray:
    values = volume.single()
    if values.dtype.kind == "f":
        rounded = np.rint(values)
        if np.abs(values - rounded).max() > 0.0101:
            raise Refusal(f"{volume.path}: holds values that are not whole numbers; was it interpolated?")
        values = rounded
    if values.min() < 0 or values.max() > MAX_VALUE:
        raise Refusal(f"{volume.path}: holds label values outside 0 to {MAX_VALUE}")
    return values.astype(np.int32) if values.dtype.kind == "f" else values


def count_values(label: np.ndarray) -> dict[int, int]:
    """How many voxels each value other than 0 has."""
    flat = label.T.ravel() if abs(label.strides[0]) < abs(label.strides[-1]) else label.ravel()
    values, counts = np.unique(flat[flat != 0], return_counts=True)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def class_numbers(label: np.ndarray, values_by_class: Sequence[Sequence[int]]) -> np.ndarray:
    """Replace each value by its class's position, counted from 1, and any other by 0."""
    numbers = np.zeros_like(label, dtype=np.uint8)
    for number, values in enumerate(values_by_class, start=1):
        numbers[label == values[0] if len(values) == 1 else np.isin(label, values)] = number
    return numbers


def to_classes(case: Case, label: np.ndarray, scheme: LabelScheme) -> np.ndarray:
    """The checked class numbers of a case's label values."""
    numbers = class_numbers(label, list(scheme.values.values()))
    is_empty = not numbers.any()
    _check_sides(case, numbers, list(scheme.values))
    if case.ignore_value is not None and case.ignore_value not in scheme.all_values:
        numbers[label == case.ignore_value] = IGNORED_CLASS
    has_strays = not scheme.others_are_background and np.count_nonzero(numbers) != np.count_nonzero(label)
    if is_empty or has_strays:
        raise Refusal(unexpected_values(case, list(count_values(label)), scheme.all_values))
    return numbers


def unexpected_values(case: Case, found: Sequence[int], expected: Sequence[int]) -> str:
    path = next(iter(case.labels.values()))
    if not found:
        return f"{path}: the label map is empty"
    return f"{path}: found the label values {first_few(found)}; expected {first_few(expected)} (--labels sets them)"


def first_few(values: Sequence[int]) -> str:
    return ", ".join(map(str, values[:12])) + (", ..." if len(values) > 12 else "")


def sided_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """The class numbers of each (left, right) pair, such as `left` and `right` or `Left-Amygdala` and its twin."""
    numbers = {name.lower(): number for number, name in enumerate(names, start=1)}
    twins = ((number, name.replace("left", "right")) for name, number in numbers.items() if "left" in name)
    return [(number, numbers[twin]) for number, twin in twins if twin in numbers]


def _check_sides(case: Case, numbers: np.ndarray, names: Sequence[str]) -> None:
    for pair in sided_pairs(names):
        left, right = (np.count_nonzero(numbers == number, axis=(1, 2)) for number in pair)
        position = np.arange(len(left))
        if left.any() and right.any() and np.average(position, weights=left) > np.average(position, weights=right):
            raise Refusal(
                f"{next(iter(case.labels.values()))}: {names[pair[0] - 1]!r} lies on the subject's right in world "
                "coordinates; either the labels are swapped or the header's orientation is wrong"
            )


def mirrored_order(names: Sequence[str]) -> list[int]:
    """For background and each class, the class that it becomes in a mirror."""
    order = list(range(len(names) + 1))
    for left, right in sided_pairs(names):
        order[left], order[right] = right, left
    return order


def value_table(classes: Mapping[str, int]) -> np.ndarray:
    """Indexed by class number, the label values in the smallest type that holds them and that viewers read."""
    values = [0, *classes.values()]
    return np.array(values, next(kind for kind in (np.uint8, np.int16, np.int32) if max(values) <= np.iinfo(kind).max))
