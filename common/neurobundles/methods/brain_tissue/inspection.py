"""What the tissue model's inspector sees."""

from pathlib import Path

from torch import Tensor

from ...qc.inspector import Verdict, inspect
from .inputs import CONTRASTS, EXTRA_CHANNELS, network_input
from .structures import CLASSES

INSPECTOR = Path(__file__).with_name("inspector.pt")
SEEN = [
    index for index, name in enumerate((*CONTRASTS, *EXTRA_CHANNELS)) if name not in ("right", "anterior", "superior")
]


def features_of(inputs: Tensor) -> Tensor:
    """Of `network_input`. Without the position, what the inspector learns in one part of the brain holds for all."""
    return inputs[SEEN]


def within(mask: Tensor, probabilities: Tensor) -> Tensor:
    """All beyond `mask` is background."""
    masked = probabilities * mask
    masked[0] += ~mask
    return masked


def inspect_tissue(images: Tensor, probabilities: Tensor, voxel_mm: float) -> Verdict:
    """Of a whole brain from `ToTissueGridd`."""
    images = images.to(probabilities.device)
    features = features_of(network_input(images, (0, 0, 0), voxel_mm))
    return inspect(INSPECTOR, features, within(images.any(0), probabilities), list(CLASSES))
