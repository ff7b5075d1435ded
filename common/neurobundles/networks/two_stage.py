"""Two U-Nets: one finds the hippocampi in a whole head, and one outlines each in a crop."""

from torch import Tensor, nn

from .unet import unet

HEAD_MM, HEAD_SHAPE = 4.0, (48, 56, 48)
CROP_MM, CROP_SHAPE = 1.0, (40, 56, 32)
# Each output of either stage is a logit of its own.
HEAD_OUTPUTS = HIPPOCAMPI, BRAIN, WHITE_MATTER, INTRACRANIAL = range(4)
PROTOCOLS = OUTPUT_PROTOCOL, DECATHLON_PROTOCOL, FREESURFER_PROTOCOL = range(3)


class TwoStage(nn.Module):
    """`forward` is the fine stage: the hippocampus logit for a crop around either side.

    Each tracing protocol in the training data has its own output, so that they share features and do not blur
    one another's boundaries. Only the first is used for results.
    """

    def __init__(self, in_channels: int = 1, out_channels: int = 3) -> None:
        super().__init__()
        if (in_channels, out_channels) != (1, 3):
            raise ValueError("This bundle takes one contrast and two classes, left and right")
        self.runs_coarse = False
        self.coarse = unet(1, len(HEAD_OUTPUTS), (16, 32, 48, 64))
        self.fine = unet(1, len(PROTOCOLS), (16, 32, 64, 96))
        for stage in (self.coarse, self.fine):
            nn.init.constant_(stage[-1].bias, -3)  # type: ignore[arg-type]  # most of any input is background

    def forward(self, crop: Tensor) -> Tensor:
        return self.coarse(crop) if self.runs_coarse else self.fine(crop)[:, :1]

    def as_coarse_stage(self) -> "TwoStage":
        """Make `forward` the coarse stage. The model zoo's exports load the whole model file into what they export."""
        self.runs_coarse = True
        return self

    def classify(self, views: list[Tensor], position: None = None) -> list[Tensor]:
        """All outputs for a batch of crops and, if there is one, a batch of heads."""
        return [stage(view) for stage, view in zip((self.fine, self.coarse), views, strict=False)]
