"""What a model file says about itself, so that inference repeats no setting from training."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..data.errors import Refusal
from ..data.labels import LabelScheme, mirrored_order, sided_pairs

FORMAT_VERSION = 2
RENAMED_IN_FORMAT_2 = {"profiles": "fingerprints", "inference": "calibration"}


@dataclass(frozen=True)
class ModelMetadata:
    architecture: str  # the name of the network's class, to compare and to show; it is never imported
    options: dict[str, Any]  # its plain arguments, such as the variant
    channels: list[str]
    classes: dict[str, int]  # names and the values that masks get, in the order of the network's outputs
    spacing_mm: list[float]
    scores_background: bool = True  # whether the network's first output is the background
    merged_values: dict[str, list[int]] = field(default_factory=dict)  # of the classes that have several
    others_are_background: bool = False  # whether label files may hold values beyond those
    clip_outliers: bool = True
    added_transforms: list[dict[str, Any]] = field(default_factory=list)  # the user's, by name and plain arguments
    one_sided: list[str] = field(default_factory=list)  # classes that lay on one side in training, and have no twin
    fingerprints: list[dict[str, Any]] = field(default_factory=list)  # of the training scans
    seen: dict[str, str] = field(default_factory=dict)  # "train" or "val", by a digest of the scan
    calibration: dict[str, Any] = field(default_factory=dict)  # what training measured for inference
    stripping: dict[str, Any] | None = None  # how raw heads are cut: empty if they are not, and None if unknown
    any_contrasts: bool = False  # whether each case may have any of the channels, on grids of their own
    extra_channels: list[str] = field(default_factory=list)  # what the network gets after the contrasts
    fold: int | None = None
    phantom_size: int | None = None  # set for a demo model only
    format_version: int = FORMAT_VERSION

    @property
    def in_channels(self) -> int:
        return len(self.channels) + len(self.extra_channels)

    @property
    def out_channels(self) -> int:
        return len(self.classes) + self.scores_background

    @property
    def network_arguments(self) -> dict[str, Any]:
        return {"in_channels": self.in_channels, "out_channels": self.out_channels, **self.options}

    @property
    def label_scheme(self) -> LabelScheme:
        return LabelScheme.of({**self.classes, **self.merged_values}, self.others_are_background)

    @property
    def has_sides(self) -> bool:
        return bool(sided_pairs(list(self.classes)))

    @property
    def is_left_and_right(self) -> bool:
        """Whether the classes are one structure's two sides and nothing else."""
        return self.has_sides and len(self.classes) == 2

    @property
    def is_symmetric(self) -> bool:
        """Whether a mirrored scan has the mirrored labels."""
        return not (self.has_sides or self.one_sided)

    @property
    def mirrored_classes(self) -> list[int]:
        return mirrored_order(list(self.classes))

    @property
    def takes_single_contrasts(self) -> bool:
        """Whether training also showed each contrast alone, with the others at 0."""
        return self.any_contrasts or bool(self.calibration.get("single_contrasts"))

    def with_calibration(self, **measured: Any) -> "ModelMetadata":
        return replace(self, calibration={**self.calibration, **measured})

    def with_output_labels(self, values: Mapping[str, int] | None) -> "ModelMetadata":
        """Masks then get these values instead of those in the training labels."""
        if not values:
            return self
        if values.keys() != self.classes.keys():
            raise Refusal(f"--output_labels must name the classes {', '.join(self.classes)}")
        classes = {name: values[name] for name in self.classes}
        return replace(self, classes=classes, merged_values={}, others_are_background=False)

    def as_plain_values(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain_values(cls, values: Any, source: object) -> "ModelMetadata":
        if not isinstance(values, dict) or "format_version" not in values:
            raise Refusal(f"{source}: is not a neurobundles model: it does not describe its channels and classes")
        if values["format_version"] > FORMAT_VERSION:
            raise Refusal(f"{source}: has model format {values['format_version']}; upgrade neurobundles to read it")
        current: dict[str, Any] = {RENAMED_IN_FORMAT_2.get(key, str(key)): value for key, value in values.items()}
        return replace(cls(**current), format_version=FORMAT_VERSION)
