"""3D-DenseSeg (Bui, Shin and Moon 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

GROWTH, BOTTLENECK, STEM, UPSAMPLED = 16, 64, 32, 4


class PaddedConv(nn.Conv3d):
    """oneDNN's bf16 weight gradient reads stray memory when it pads a map that is smaller than the kernel,
    as the deepest map of a 32³ crop is. Such maps are padded here instead."""

    def forward(self, features: Tensor) -> Tensor:
        if self.training and self.kernel_size[0] == 1 and features.is_cpu and features.dtype == torch.float32:
            # On one thread, PyTorch's own 1³ convolution leaves channels last, which slows the layers around it.
            return F.linear(features.movedim(1, -1), self.weight.flatten(1), self.bias).movedim(-1, 1)
        if self.training and self.padding[0] != 0 and min(features.shape[2:]) < 3:
            return F.conv3d(F.pad(features, [1] * 6), self.weight, self.bias)
        return self._conv_forward(features, self.weight, self.bias)


def _norm_relu_conv(inputs: int, outputs: int, kernel: int, stride: int = 1, bias: bool = False) -> list[nn.Module]:
    convolution = PaddedConv(inputs, outputs, kernel, stride, padding=(kernel - 1) // 2, bias=bias)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    return [nn.BatchNorm3d(inputs), nn.ReLU(inplace=True), convolution]


class DenseLayer(nn.Module):
    def __init__(self, inputs: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            *_norm_relu_conv(inputs, BOTTLENECK, 1), *_norm_relu_conv(BOTTLENECK, GROWTH, 3), nn.Dropout(dropout)
        )

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([features, self.layers(features)], dim=1)


class Upsampler(nn.Module):
    """A transposed convolution with kernel `stride + 2`, padding 1 and one output per group.

    PyTorch's own kernel is slow far beyond its arithmetic, so the same sums are formed in other ways.
    Exports, and `plain = True`, use PyTorch's.
    """

    def __init__(self, inputs: int, stride: int) -> None:
        super().__init__()
        self.stride, self.groups, self.plain = stride, UPSAMPLED, False
        half = stride / 2 + 1
        ramp = 1 - (torch.arange(stride + 2) - half + 0.5).abs() / half
        self.weight = nn.Parameter(torch.einsum("i,j,k->ijk", ramp, ramp, ramp).repeat(inputs, 1, 1, 1, 1))

    def forward(self, features: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102  TorchScript skips a branch only on this test alone
            if not (self.plain or torch.jit.is_tracing() or torch.compiler.is_exporting()):
                fast = self._by_phases if self.stride <= 4 else self._by_overlap_add
                return fast(features).permute(0, 4, 1, 2, 3)
        return F.conv_transpose3d(features, self.weight, stride=self.stride, padding=1, groups=self.groups)

    @torch.jit.unused
    def _by_phases(self, features: Tensor) -> Tensor:
        """Each position within a stride is an ordinary 2³ convolution; interleave them."""
        s, (batch, _, x, y, z) = self.stride, features.shape
        taps = F.pad(self.weight, (0, s - 2) * 3).reshape(self.groups, -1, 2, s, 2, s, 2, s).flip(2, 4, 6)
        kernels = taps.permute(0, 3, 5, 7, 1, 2, 4, 6).flatten(0, 3)
        phases = F.conv3d(features, kernels, padding=1, groups=self.groups).unflatten(1, (self.groups, s, s, s))
        joined = phases.permute(0, 5, 2, 6, 3, 7, 4, 1).reshape(batch, (x + 1) * s, (y + 1) * s, (z + 1) * s, -1)
        return joined[:, 1 : 1 + x * s, 1 : 1 + y * s, 1 : 1 + z * s].contiguous()

    @torch.jit.unused
    def _by_overlap_add(self, features: Tensor) -> Tensor:
        """One matrix product gives every voxel's block. With a long stride, the blocks hardly overlap."""
        s, (batch, _, *sides) = self.stride, features.shape
        kernels = self.weight.reshape(self.groups, -1, (s + 2) ** 3)
        blocks = torch.einsum("bgcv,gck->bgvk", features.flatten(2).unflatten(1, (self.groups, -1)), kernels).flatten(2)
        canvas = [side * s + 2 for side in sides]
        places = torch.arange(canvas[0] * canvas[1] * canvas[2], device=features.device).view(canvas)
        places = places.unfold(0, s + 2, s).unfold(1, s + 2, s).unfold(2, s + 2, s).flatten()
        summed = (
            blocks.new_zeros(batch, self.groups, *canvas).flatten(2).scatter_add(2, places.expand_as(blocks), blocks)
        )
        return summed.unflatten(2, canvas)[..., 1:-1, 1:-1, 1:-1].permute(0, 2, 3, 4, 1).contiguous()


class Level(nn.Module):
    """Halve the grid, run a dense block, and bring its features back to the full grid."""

    def __init__(self, inputs: int, depth: int, dropout: float) -> None:
        super().__init__()
        width = inputs // 2 if depth else inputs
        compress = _norm_relu_conv(inputs, width, 1) if depth else []
        self.down = nn.Sequential(*compress, *_norm_relu_conv(width, width, 2, stride=2))
        self.block = nn.Sequential(*(DenseLayer(width + GROWTH * layer, dropout) for layer in range(4)))
        self.outputs = width + 4 * GROWTH
        self.upsampler = Upsampler(self.outputs, stride=2 << depth)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        features = self.block(self.down(features))
        return features, self.upsampler(features)


class DenseSeg(nn.Module):
    """Class scores for every voxel of a volume whose sides are multiples of `side_multiple`."""

    side_multiple = 16

    def __init__(self, in_channels: int = 2, out_channels: int = 4, dropout: float = 0.2) -> None:
        super().__init__()
        first = nn.Conv3d(in_channels, STEM, 3, padding=1)
        nn.init.kaiming_normal_(first.weight, nonlinearity="relu")
        self.stem = nn.Sequential(first, *_norm_relu_conv(STEM, STEM, 3), *_norm_relu_conv(STEM, STEM, 3))
        levels: list[Level] = []
        for depth in range(4):
            levels.append(Level(levels[-1].outputs if levels else STEM, depth, dropout))
        self.levels = nn.ModuleList(levels)
        self.classifier = nn.Sequential(*_norm_relu_conv(STEM + 4 * UPSAMPLED, out_channels, 1, bias=True))

    def forward(self, image: Tensor) -> Tensor:
        features = self.stem(image)
        maps = [features]
        for level in self.levels:
            features, upsampled = level(features)
            maps.append(upsampled)
        joined = torch.cat(maps, dim=1)
        maps.clear()
        scores: Tensor = self.classifier(joined)
        return scores

    def relative_rate(self, parameter_name: str) -> float:
        return 0.1 if "upsampler" in parameter_name else 1.0
