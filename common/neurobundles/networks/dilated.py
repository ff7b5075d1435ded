"""The dilated triplanar network (Moeskops and Pluim 2017)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .views import crop_view, thin_axis_first

VARIANTS = ("shared", "separate", "combined")
WIDTH = 32
DILATIONS = (1, 1, 2, 4, 8, 16, 1)
CUBE_LAYERS = 12
STARTING_GAIN = 0.5
PLANE, CUBE = 1 + 2 * sum(DILATIONS), 1 + 2 * CUBE_LAYERS


def _pass_through(weight: Tensor) -> None:
    """Start near the identity, as Yu and Koltun (2016) do. Random kernels smear a voxel's own intensity over the
    whole receptive field, and training then spends hundreds of steps on finding it again."""
    outputs, inputs, *kernel = weight.shape
    weight *= 0.15
    middle = weight[:, :, kernel[0] // 2, kernel[1] // 2, kernel[2] // 2]
    middle += STARTING_GAIN * (torch.eye(outputs) if inputs == outputs else torch.randn(outputs, inputs))


def _branch(
    in_channels: int, kernel: tuple[int, int, int], dilations: tuple[int, ...], identity: bool
) -> nn.Sequential:
    layers: list[nn.Module] = []
    for dilation in dilations:
        convolution = nn.Conv3d(
            WIDTH if layers else in_channels, WIDTH, kernel, dilation=(1, dilation, dilation), bias=False
        )
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
        norm = nn.BatchNorm3d(WIDTH)
        if identity:
            _pass_through(convolution.weight.data)
            norm.running_var = torch.full([WIDTH], STARTING_GAIN**2)  # for a branch that starts after they are frozen
        layers.append(nn.Sequential(convolution, norm, nn.ReLU(inplace=True)))
    return nn.Sequential(*layers)


class DilatedTriplanar(nn.Module):
    """Unpadded: a block of (x + 66, y + 66, z + 66) voxels gives class scores for the (x, y, z) in its middle.

    In training it also takes slices of (1, y + 66, z + 66), a third of the batch for each plane, and scores each by
    that plane's branch alone.
    """

    def __init__(
        self,
        in_channels: int = 2,
        out_channels: int = 3,
        variant: str = "combined",
        dropout: float = 0.5,
        identity_start: bool = False,
    ) -> None:
        super().__init__()
        if variant not in VARIANTS:
            raise ValueError(f"--variant is {variant!r}, but must be one of: {', '.join(VARIANTS)}")
        branches = [
            _branch(in_channels, (1, 3, 3), DILATIONS, identity_start) for _ in range(1 if variant == "shared" else 3)
        ]
        self.field = PLANE
        self.views = [[1, PLANE, PLANE], [PLANE, 1, PLANE], [PLANE, PLANE, 1]]
        self.views_of_branch = [[0, 1, 2]] if variant == "shared" else [[0], [1], [2]]
        if variant == "combined":
            branches.append(_branch(in_channels, (3, 3, 3), (1,) * CUBE_LAYERS, identity_start))
            self.views.append([CUBE, CUBE, CUBE])
            self.views_of_branch.append([3])
        self.branches = nn.ModuleList(branches)
        self.dropout = nn.Dropout(dropout)
        self.classifier = nn.Conv3d(WIDTH * len(self.views), out_channels, 1)
        if identity_start:
            self.classifier.weight.data[:, 3 * WIDTH :] = 0  # the cube adds nothing until it has learned

    def forward(self, block: Tensor) -> Tensor:
        if self.training and block.shape[2] == 1:
            return self._by_one_plane(block.contiguous(memory_format=torch.channels_last_3d))
        return self.classify([crop_view(block, view, self.field) for view in self.views])

    def classify(self, patches: list[Tensor], position: Tensor | None = None) -> Tensor:
        features = []
        for number, branch in enumerate(self.branches):
            views = self.views_of_branch[number]
            inputs = [thin_axis_first(patches[view], view % 3) for view in views]
            if self.training and len(views) > 1:
                # Shared weights have one set of running statistics, so the planes must share their batch statistics.
                outputs = branch(torch.cat(inputs)).chunk(len(views))
            else:
                outputs = [branch(planes) for planes in inputs]
            for view, output in zip(views, outputs):  # noqa: B905  TorchScript has no `strict`
                features.append(torch.movedim(output, 2, 2 + view % 3))
        scores: Tensor = self.classifier(self.dropout(torch.cat(features, dim=1)))
        return scores

    @torch.jit.unused
    def _by_one_plane(self, slices: Tensor) -> Tensor:
        """The network's own scores are the mean of these over the planes, plus the cube's."""
        if len(self.branches) == 1:
            features = list(self.branches[0](slices).chunk(3))
        else:
            features = [self.branches[plane](part) for plane, part in enumerate(slices.chunk(3))]
        shares = zip(features, self.classifier.weight.split(WIDTH, 1), strict=False)
        return torch.cat([F.conv3d(self.dropout(own), 3 * weight, self.classifier.bias) for own, weight in shares])
