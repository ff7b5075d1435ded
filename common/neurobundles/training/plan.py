"""The model to be: its metadata, from the data and from the model that it starts from."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..data.errors import Refusal
from ..data.items import Items, as_case
from ..data.labels import LabelScheme, sided_pairs
from ..data.scan import Scan
from ..extraction.stripping import Stripping
from ..model.metadata import ModelMetadata
from .data_check import CaseStatistics, channels_in, check_data, named_classes, total
from .raw_heads import PrepareScan, survey

UNLABELLED_BRAIN = 0.005  # of a case's brain; less is a ragged rim, more is a structure such as the cerebellum
LEAST_SHARE_OF_A_SIDE = 0.3


@dataclass(frozen=True)
class StartingModel:
    path: Path
    metadata: ModelMetadata
    is_continued: bool = False  # whether the new model takes its place, with its channels, classes and grid
    sets_order: bool = True  # whether contrasts and classes of the same names keep its order, as its weights need


@dataclass(frozen=True)
class ModelPlan:
    metadata: ModelMetadata
    train: list[CaseStatistics]
    val: list[CaseStatistics]
    start: StartingModel | None = None
    scans: dict[int, Scan] = field(default_factory=dict)  # that the data check has read, by the `id` of their item

    def current_metadata(self) -> ModelMetadata:
        """For the parts that inference gives `ModelFolder.current_metadata`."""
        return self.metadata


def plan_model(
    train_items: Items,
    val_items: Items,
    channels: Sequence[str] | None = None,
    scheme: LabelScheme | None = None,
    start: StartingModel | None = None,
    force: bool = False,
    single_contrasts: bool = False,
    background_if_needed: bool = False,
    strip: bool | None = None,
    device: str = "cpu",
    **fields: Any,
) -> ModelPlan:
    """Check the data and describe the model. `fields` are those of the metadata that the data cannot tell.

    With `background_if_needed`, the network scores the background only if labels leave part of the brain at 0.
    `strip` tells whether to strip raw heads, in a pipeline that has `StripHeadd` and `AlignAllContrastsd`.
    """
    if not train_items:
        raise Refusal("There is no labelled case to train on")
    earlier = start.metadata if start else None
    continued = earlier if start and start.is_continued else None
    if continued:
        channels, scheme = continued.channels, continued.label_scheme
        single_contrasts |= continued.takes_single_contrasts
        fields |= {"clip_outliers": continued.clip_outliers}
    items = [*train_items, *val_items]
    cases = [as_case(item, channels or (), any_contrasts=fields.get("any_contrasts", False)) for item in items]
    channels = list(channels or channels_in(cases))
    if start and len(start.metadata.channels) != len(channels):
        raise Refusal(f"{start.path}: takes {', '.join(start.metadata.channels)}, not {', '.join(channels)}")
    if earlier and earlier.merged_values and not scheme:
        scheme = earlier.label_scheme
    ordering = earlier if start and start.sets_order else None
    if ordering and set(channels) == set(ordering.channels):
        channels = ordering.channels
    scheme, prepare = scheme or named_classes(cases), None
    if strip is not None:
        if fields.get("phantom_size"):
            stripping = None  # the extractor takes the outer part of some phantoms for a head
        elif continued and not continued.phantom_size:
            stripping = Stripping.of(continued)
        else:
            stripping = survey(cases, channels, scheme, strip, device)
        fields["stripping"] = asdict(stripping) if stripping else {}
        prepare = PrepareScan(stripping, channels, device, force)
    data = check_data(cases, channels, scheme, force, fields.get("clip_outliers", True), prepare)
    if ordering:
        data = replace(data, scheme=_in_order_of(ordering, data.scheme))
    train, val = data.statistics[: len(train_items)], data.statistics[len(train_items) :]
    has_unlabelled_brain = any(case.unlabelled_share(data.scheme) > UNLABELLED_BRAIN for case in data.statistics)
    # From the validation cases too, so that all folds of a data set share one grid.
    spacings = [case.fingerprint["spacing_mm"] for case in data.statistics]
    fields.setdefault("spacing_mm", np.median(spacings, axis=0).tolist())
    metadata = ModelMetadata(
        channels=channels,
        classes=data.scheme.mask_values,
        merged_values={name: list(values) for name, values in data.scheme.values.items() if len(values) > 1},
        others_are_background=data.scheme.others_are_background,
        scores_background=has_unlabelled_brain or not background_if_needed,
        one_sided=_one_sided(train, data.scheme),
        fingerprints=[{**case.fingerprint, "class_mm3": case.class_mm3(data.scheme)} for case in train],
        seen=_seen(train, val, earlier.seen if earlier else {}),
        calibration=(earlier.calibration if earlier else {})
        | {"single_contrasts": single_contrasts and len(channels) > 1},
        **fields,
    )
    if continued:
        metadata = _continuing(continued, metadata)
    return ModelPlan(metadata, train, val, start, {id(items[place]): scan for place, scan in data.scans.items()})


def _in_order_of(earlier: ModelMetadata, scheme: LabelScheme) -> LabelScheme:
    """If the classes are the earlier model's by name, or else by value."""
    by_name = {name.lower(): name for name in scheme.values}
    by_value = {value: name for name, value in scheme.mask_values.items()}
    for order in (
        [by_name.get(name.lower()) for name in earlier.classes],
        list(map(by_value.get, earlier.classes.values())),
    ):
        if set(order) == set(scheme.values):
            return replace(scheme, values={str(name): scheme.values[str(name)] for name in order})
    return scheme


def _continuing(earlier: ModelMetadata, planned: ModelMetadata) -> ModelMetadata:
    known = [] if earlier.phantom_size else [one for one in earlier.fingerprints if one not in planned.fingerprints]
    return replace(
        planned,
        spacing_mm=earlier.spacing_mm,
        scores_background=earlier.scores_background,
        fingerprints=[*known, *planned.fingerprints],
    )


def _seen(train: Sequence[CaseStatistics], val: Sequence[CaseStatistics], earlier: Mapping[str, str]) -> dict[str, str]:
    """A scan that either this run or an earlier one trains on counts as trained on."""
    seen = {digest: "val" for case in val for digest in case.digests} | dict(earlier)
    return seen | {digest: "train" for case in train for digest in case.digests}


def _one_sided(cases: Sequence[CaseStatistics], scheme: LabelScheme) -> list[str]:
    """The classes that lie mostly on one side, and have no twin on the other by their names."""
    paired = {number for pair in sided_pairs(list(scheme.values)) for number in pair}
    names = []
    for number, (name, values) in enumerate(scheme.values.items(), start=1):
        left = sum(total(case.counts_on_left, values) for case in cases)
        whole = sum(total(case.counts_in_brain, values) for case in cases)
        if number not in paired and min(left, whole - left) < LEAST_SHARE_OF_A_SIDE * whole:
            names.append(name)
    return names
