"""Two U-Nets: one finds the hippocampi in a whole head, and one outlines each in a crop."""

import torch
from torch import Tensor, nn

from ...networks.unet import unet

SIDES = ("left", "right")
HEAD_MM, HEAD_SHAPE = 4.0, (48, 56, 48)
CROP_MM, CROP_SHAPE = 1.0, (40, 56, 32)
# Each output of either stage is a logit of its own.
HEAD_OUTPUTS = HIPPOCAMPI, BRAIN, WHITE_MATTER, INTRACRANIAL = range(4)
PROTOCOLS = OUTPUT_PROTOCOL, DECATHLON_PROTOCOL, FREESURFER_PROTOCOL = range(3)


class TwoStage(nn.Module):
    """`forward` takes the left and the right crop, joined along the first axis, and gives the fine stage's logits for
    background, left and right.

    Each tracing protocol in the training data has its own output, so that they share features and do not blur
    one another's boundaries. Only the first is used for results.
    """

    def __init__(self, in_channels: int = 1, out_channels: int = 3) -> None:
        super().__init__()
        if (in_channels, out_channels) != (1, 3):
            raise ValueError("This bundle takes one contrast and two classes, left and right")
        self.stage = "both crops"
        self.coarse = unet(1, len(HEAD_OUTPUTS), (16, 32, 48, 64))
        self.fine = unet(1, len(PROTOCOLS), (16, 32, 64, 96))
        for stage in (self.coarse, self.fine):
            nn.init.constant_(stage[-1].bias, -3)  # type: ignore[arg-type]  # most of any input is background

    def forward(self, image: Tensor) -> Tensor:
        if self.stage == "coarse":
            return self.coarse(image)
        if self.stage == "fine":
            return self.fine(image)[:, :1]
        left, right = self.fine(torch.cat(image.chunk(2, dim=2)))[:, :1].chunk(2)
        zero, never = torch.zeros_like(left), torch.full_like(left, -1e4)
        return torch.cat([torch.cat([zero, left, never], dim=1), torch.cat([zero, never, right], dim=1)], dim=2)

    def as_stage(self, stage: str) -> "TwoStage":
        """Make `forward` the `coarse` or the `fine` stage. The zoo's exports load the whole model file into it."""
        self.stage = stage
        return self

    def classify(self, views: list[Tensor], position: None = None) -> list[Tensor]:
        """All outputs for a batch of crops and, if there is one, a batch of heads."""
        return [stage(view) for stage, view in zip((self.fine, self.coarse), views, strict=False)]
