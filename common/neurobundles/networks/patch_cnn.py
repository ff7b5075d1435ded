"""The hippocampus patch CNNs (Lai 2015), with the inputs that the paper proposes as future work."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .views import crop_view, thin_axis_first

VARIANTS = ("stacked", "triplanar", "3d")
KERNEL, MAPS, HIDDEN = 5, 50, 1000
SHRINK = 2 * (KERNEL - 1)
ATLAS_SIDE = 48
MAX_WEIGHTS = 1_000_000_000


class Tower(nn.Module):
    """Two unpadded convolutions over one patch, whose slices lie across `axis`. `scale` averages within slices."""

    def __init__(self, in_channels: int, axis: int, size: int, slices: int, scale: int, is_cube: bool) -> None:
        super().__init__()
        self.axis, self.scale, self.is_cube = axis, scale, is_cube
        self.view = [slices if other == axis else size * scale for other in range(3)]
        self.first = nn.Conv3d(in_channels, 20, (KERNEL if is_cube else slices, KERNEL, KERNEL))
        self.second = nn.Conv3d(20, MAPS, (KERNEL if is_cube else 1, KERNEL, KERNEL))
        self.sides = [size - SHRINK if is_cube else 1, size - SHRINK, size - SHRINK]
        self.features = MAPS * self.sides[0] * self.sides[1] * self.sides[2]

    def forward(self, patch: Tensor) -> Tensor:
        """Features ordered by position and then by map, which channels-last convolutions give without a copy."""
        patch = thin_axis_first(patch, self.axis)
        if self.scale > 1:
            patch = F.avg_pool3d(patch.float(), [1, self.scale, self.scale]).to(patch.dtype)
        return self.second(self.first(patch).relu_()).relu_().permute(0, 2, 3, 4, 1).flatten(1)


class PatchCNN(nn.Module):
    """Class scores for the voxel in the middle of a cube of side `field`.

    With `coordinates`, the cube has three more channels: the voxel's place in fractions of the brain's box.
    The buffers are learned from the training labels: `region` is where to search, in those fractions;
    `atlas` is each class's frequency over the box; `log_prior_ratio` is the log of true over sampled class shares.
    """

    region: Tensor
    atlas: Tensor
    log_prior_ratio: Tensor

    def __init__(
        self,
        in_channels: int = 1,
        out_channels: int = 3,
        variant: str = "triplanar",
        patch_size: int | None = None,
        slices: int = 7,
        scales: Sequence[int] = (1,),
        coordinates: bool = False,
    ) -> None:
        super().__init__()
        size = patch_size or (20 if variant == "3d" else 24)
        if variant not in VARIANTS:
            raise ValueError(f"--variant is {variant!r}, but must be one of: {', '.join(VARIANTS)}")
        if size <= SHRINK:
            raise ValueError(f"--patch_size is {size}, but two unpadded convolutions need at least {SHRINK + 1}")
        if variant != "triplanar" and list(scales) != [1]:
            raise ValueError("--scales applies to the triplanar variant only")
        axes, depth = {"stacked": ([2], slices), "triplanar": ([0, 1, 2], 1), "3d": ([0], size)}[variant]
        towers = [Tower(in_channels, axis, size, depth, scale, variant == "3d") for scale in scales for axis in axes]
        inputs = sum(tower.features for tower in towers) + (3 + out_channels if coordinates else 0)
        if inputs * HIDDEN > MAX_WEIGHTS:
            raise ValueError(f"--patch_size {size} needs {inputs * HIDDEN:,} weights; the limit is {MAX_WEIGHTS:,}")
        self.towers = nn.ModuleList(towers)
        self.views = [tower.view for tower in towers]
        self.field = max(max(view) for view in self.views)
        self.in_channels, self.coordinates = in_channels, coordinates
        self.extra_channels = ["right", "anterior", "superior"] if coordinates else []
        self.hidden = nn.Linear(inputs, HIDDEN)
        self.output = nn.Linear(HIDDEN, out_channels)
        for layer in self.modules():
            if isinstance(layer, nn.Conv3d | nn.Linear) and layer.bias is not None:
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
                nn.init.zeros_(layer.bias)
        self.register_buffer("region", torch.tensor([[0.0] * 3, [1.0] * 3]))
        self.register_buffer("atlas", torch.zeros(out_channels, *[ATLAS_SIDE if coordinates else 1] * 3))
        self.register_buffer("log_prior_ratio", torch.zeros(out_channels))

    def forward(self, cube: Tensor) -> Tensor:
        middle = self.field // 2
        patches = [crop_view(cube[:, : self.in_channels], view, self.field) for view in self.views]
        return self.classify(patches, cube[:, self.in_channels :, middle, middle, middle])

    def classify(self, patches: list[Tensor], position: Tensor) -> Tensor:
        features = []
        for number, tower in enumerate(self.towers):
            features.append(tower(patches[number]))
        if self.coordinates:
            features.append(self.place_features(position).to(features[0].dtype))
        scores: Tensor = self.output(self.hidden(torch.cat(features, dim=1)).relu_())
        return scores[:, :, None, None, None]

    def place_features(self, position: Tensor) -> Tensor:
        """For (voxels, 3) fractions of the brain's box: the place within the region, and the atlas there."""
        within = (position - self.region[0]) / (self.region[1] - self.region[0])
        cell = (position * self.atlas.shape[1]).long().clamp(0, self.atlas.shape[1] - 1)
        prior = self.atlas[:, cell[:, 0], cell[:, 1], cell[:, 2]].T
        # Six inputs among tens of thousands start unheard at unit size.
        return 16 * (torch.cat([within, prior], dim=1) - 0.5)
