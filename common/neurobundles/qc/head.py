"""The brain and intracranial volume of both ready models, and the checks of the whole head that they rest on."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..extraction.finding import FoundBrain

MOST_LOST = 0.006  # of the brain. The estimate is cautious: a third of the truth or less for a flat cut
SIDES = ("on the left", "on the right"), ("at the back", "at the front"), ("at the bottom", "at the top")
NO_SKULL = "it has no skull, so intracranial_mm3 cannot be known"


def side_of(offset: np.ndarray) -> str:
    """In words, for an offset in RAS from the middle of the brain."""
    axis = int(np.abs(offset).argmax())
    return SIDES[axis][int(offset[axis] > 0)]


def with_head_measures(data: Mapping[str, Any], found: FoundBrain) -> dict[str, Any]:
    """The case with its two volumes in `measures`, and what there is to say about them."""
    intracranial_mm3 = round(found.intracranial_mm3) if found.has_skull else None
    return {
        **data,
        "measures": {"brain_mm3": round(found.brain_mm3), "intracranial_mm3": intracranial_mm3},
        "warnings": [*data["warnings"], *check_head(found)],
        "notes": [*data["notes"], *([] if intracranial_mm3 else [NO_SKULL])],
    }


def check_head(found: FoundBrain) -> list[str]:
    if found.is_misoriented:
        return ["its head does not lie as its header says; are two axes swapped, or is one reversed?"]
    if found.lost_share > MOST_LOST:
        return [f"part of its brain is cut off or blank, {side_of(found.lost_offset)}"]
    return []
