"""The network that finds the brain, and the scale of what it sees."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..networks.unet import unet

VOXEL_MM, SHAPE = 3.0, (56, 72, 56)  # of an adult's head; a smaller one gets smaller voxels
ADULT_VAULT_MM3 = 1.45e6
# Each output is a logit of its own. The vault is all within the dura, or all of that which stripping has left.
# The hindbrain is cerebellum and brain stem with the fluid around them.
# Lost is where there should be brain, and the scan has none. Misoriented means that the header has the wrong axes.
OUTPUTS = BRAIN, VAULT, BRAIN_IF_FLUID_IS_BRIGHT, HINDBRAIN, LOST, BRAIN_IF_MISORIENTED = range(6)


class BrainExtractor(nn.Module):
    """Takes one contrast from `relative_to_brain`, with sides that are multiples of 8."""

    def __init__(
        self, in_channels: int = 1, out_channels: int = len(OUTPUTS), widths: Sequence[int] = (16, 32, 48, 64)
    ) -> None:
        super().__init__()
        self.layers = unet(in_channels, out_channels, widths)

    def forward(self, head: Tensor) -> Tensor:
        return self.layers(head)


def relative_to_brain(head: Tensor, brain: Tensor | None = None) -> Tensor:
    """Divided by the mean of the `brain`, or, while that is unknown, of all that is brighter than air."""
    weights = head > head.mean() if brain is None else brain
    level = (head * weights).sum() / weights.sum().clamp_min(1e-6)
    return torch.clamp(head / level.clamp_min(1e-6), 0, 3)


def size_of(vault_mm3: float) -> float:
    """The width of a brain over an adult's."""
    return float((vault_mm3 / ADULT_VAULT_MM3) ** (1 / 3))
