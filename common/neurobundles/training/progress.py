"""How far a run has come."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    """What the handlers share, and a checkpoint keeps."""

    seconds: float = 0.0  # spent in training, over all starts
    budget_seconds: float | None = None
    validation_seconds: float = 0.0
    fraction: float = 0.0  # of the schedule
    done: bool = False
    losses: list[float] = field(default_factory=list)  # of this epoch's steps
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def scored(self) -> list[dict[str, Any]]:
        """The epochs that were validated."""
        return [row for row in self.history if "score" in row]
