"""What a model file says about itself, so that inference repeats no setting from training."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from ..data.errors import Refusal

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Description:
    architecture: str  # the network's class
    options: dict[str, Any]  # its arguments, such as the variant
    channels: list[str]
    classes: dict[str, int]  # names and label values, in the order of the network's outputs
    spacing_mm: list[float]
    scores_background: bool = True  # whether the network's first output is the background
    others_are_background: bool = False  # whether label files may hold values beyond `classes`
    profiles: list[dict[str, Any]] = field(default_factory=list)  # the training scans, see `profile_of`
    seen: dict[str, str] = field(default_factory=dict)  # "train" or "val", by a digest of the scan
    inference: dict[str, Any] = field(default_factory=dict)  # what training measured for the inferer
    fold: int | None = None
    phantom_size: int | None = None  # set for a demo model only
    format_version: int = FORMAT_VERSION

    @property
    def network_arguments(self) -> dict[str, Any]:
        outputs = len(self.classes) + self.scores_background
        return {"in_channels": len(self.channels), "out_channels": outputs, **self.options}

    @property
    def takes_single_contrasts(self) -> bool:
        """Whether training also showed each contrast alone, with the others at 0."""
        return bool(self.inference.get("single_contrasts"))

    def with_inference(self, **measured: Any) -> "Description":
        return replace(self, inference={**self.inference, **measured})

    def as_plain_values(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_plain_values(cls, values: Any, source: object) -> "Description":
        if not isinstance(values, dict) or "format_version" not in values:
            raise Refusal(f"{source}: is not a neurobundles model: it does not describe its channels and classes")
        if values["format_version"] > FORMAT_VERSION:
            raise Refusal(f"{source}: has model format {values['format_version']}; upgrade neurobundles to read it")
        return cls(**values)
