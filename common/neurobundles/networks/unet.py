"""A U-Net shaped for CPUs: skips are added, not joined, and the finest level has no batch norm.

On a CPU, joining and normalising narrow full-size maps costs more than the convolutions between them.
"""

from collections.abc import Sequence

from torch import Tensor, nn


def _convolution(inputs: int, outputs: int, stride: int = 1, normalised: bool = True) -> list[nn.Module]:
    convolution = nn.Conv3d(inputs, outputs, 3, stride, padding=1, bias=not normalised)
    return [convolution, *([nn.BatchNorm3d(outputs)] if normalised else []), nn.ReLU(inplace=True)]


class UNetLevel(nn.Module):
    """Adds to its input what the levels of `widths[1:]`, each on half the grid of the one before, make of it.

    A `gated` level also scales its input, which lets the context say whether bright means white matter or cortex.
    """

    def __init__(self, widths: Sequence[int], gated: bool = False) -> None:
        super().__init__()
        outer, width = widths[:2]
        self.gated = gated
        deeper = [UNetLevel(widths[1:], gated)] if len(widths) > 2 else []
        self.layers = nn.Sequential(
            *_convolution(outer, width, stride=2),
            *_convolution(width, width),
            *deeper,
            *_convolution(width, width),
            nn.ConvTranspose3d(width, 2 * outer if gated else outer, 2, 2),
        )

    def forward(self, features: Tensor) -> Tensor:
        deeper_features: Tensor = self.layers(features)
        if self.gated:
            gains, offsets = deeper_features.chunk(2, 1)
            return (offsets + features).addcmul_(features, gains)
        return deeper_features.add_(features)


def unet(in_channels: int, out_channels: int, widths: Sequence[int], gated: bool = False) -> nn.Sequential:
    """Sides must be multiples of 2 to the power of one less than the number of `widths`."""
    width = widths[0]
    return nn.Sequential(
        *_convolution(in_channels, width, normalised=False),
        UNetLevel(widths, gated),
        *_convolution(width, width, normalised=False),
        nn.Conv3d(width, out_channels, 1),
    )
