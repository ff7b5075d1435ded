"""What one search for cases looks for, and what it passes over."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from .names import UNNAMED, printable


@dataclass(frozen=True)
class Skipped:
    """Something at the source that belongs to no case. Its texts hold no paths."""

    path: Path
    what: str
    reason: str


@dataclass(frozen=True)
class Search:
    channels: tuple[str, ...] = ()  # none for every contrast
    with_labels: bool = True
    derived_masks: bool = True
    series: tuple[str, ...] = ()  # numbers or descriptions of DICOM series
    skipped: list[Skipped] = field(default_factory=list)

    @property
    def first_contrast(self) -> str:
        """The contrast of which each scan is a case. The others are its partners."""
        if not self.channels or "T1" in self.channels or UNNAMED in self.channels:
            return "T1"
        return self.channels[0]

    def uses(self, contrast: str) -> bool:
        """Whether a scan can be a channel. Any can be a model's unnamed one, and an unnamed scan can be any."""
        is_unnamed = contrast == UNNAMED or contrast.isdecimal()
        return not self.channels or UNNAMED in self.channels or contrast in self.channels or is_unnamed

    def partners(self, available: Collection[str]) -> list[str]:
        """The contrasts among `available` that a case should have."""
        return [contrast for contrast in self.channels or sorted(available) if contrast in available]

    def why_unused(self, contrast: str) -> str:
        return f"it is {contrast}, and the model takes {' and '.join(self.channels)}"

    def skip(self, path: Path, what: str, reason: str) -> None:
        self.skipped.append(Skipped(path, printable(what), printable(reason)))
