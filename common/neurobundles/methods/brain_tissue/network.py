"""The network of the ready weights."""

from collections.abc import Sequence

from torch import Tensor, nn

from ...networks.unet import unet
from .inputs import CONTRASTS, EXTRA_CHANNELS
from .structures import CLASSES


class TissueUNet(nn.Module):
    """Class scores for every voxel of `network_input`, whose sides are multiples of `side_multiple`."""

    def __init__(
        self,
        in_channels: int = len(CONTRASTS) + len(EXTRA_CHANNELS),
        out_channels: int = len(CLASSES) + 1,
        widths: Sequence[int] = (16, 48, 96, 128),
    ) -> None:
        super().__init__()
        self.layers = unet(in_channels, out_channels, widths, gated=True)
        self.side_multiple = 2 ** (len(widths) - 1)

    def forward(self, image: Tensor) -> Tensor:
        return self.layers(image)
