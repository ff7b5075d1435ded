"""From a whole head to both hippocampi: find them at 4 mm, then outline each at 1 mm along its own axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from monai.inferers import Inferer
from scipy import ndimage
from torch import Tensor, nn

from ..data.geometry import Box
from ..model.building import description_of, members_of
from ..networks.two_stage import BRAIN, CROP_MM, CROP_SHAPE, HEAD_MM, HEAD_SHAPE, HIPPOCAMPI, OUTPUT_PROTOCOL
from ..transforms.fields import Field, Frame
from ..transforms.pose import REACH_MM, SOURCE_MM, Blob, crop_frames, scaled_crop, scaled_head
from .devices import TunedCopies, compute_type, exact_fp32, reuse_freed_memory

LEAST_BLOB_MM3 = 150
APART_MM = (25, 90)
BLOB_LEVELS = (0.2, 0.45, 0.7)  # the lowest keeps a shrunken hippocampus whole; higher ones part blobs that touch
Stage = Callable[[Tensor], Tensor]


@dataclass
class Sighting:
    """What the two stages saw in one head. Without `frames`, there is no pair of hippocampi."""

    head: Tensor  # intensities on the grid of `coarse`
    coarse: Field  # the coarse stage's probabilities
    scanned: Field  # the scan itself
    frames: list[Frame] = field(default_factory=list)  # left, right
    crops: Tensor | None = None  # intensities: (side, *crop)
    passes: Tensor | None = None  # the fine stage's probabilities: (plain or mirrored, side, *crop)
    box: Box = ()  # of the scan, around both crops
    sides: Tensor | None = None  # the probability of left and of right at the scan's voxels in `box`


class TwoStageInferer(Inferer):
    """Gives a `Sighting` for each one-channel MetaTensor. Both stages also run mirrored, so a mirrored head gives
    mirrored results, and the passes' agreement shows how sure they are."""

    def __init__(self, precision: str = "fp32") -> None:
        super().__init__()
        self.precision, self.tuned = precision, TunedCopies()

    def __call__(self, inputs: Any, network: Any, *args: Any, **kwargs: Any) -> list[Sighting]:
        reuse_freed_memory()
        description_of(members_of(network)[0])
        dtype = compute_type(self.precision, inputs.device)
        members: list[Any] = [self.tuned.of(member, dtype) for member in members_of(network)]
        coarse, fine = (_both_ways([getattr(member, name) for member in members], dtype) for name in ("coarse", "fine"))
        spacing = inputs.affine.reshape(-1, 4, 4)[0].diagonal()[:3].cpu().numpy()
        with torch.no_grad(), exact_fp32():
            return [sight(Field(image, spacing, np.zeros(3)), coarse, fine) for image in inputs.as_tensor()]


def _both_ways(stages: Sequence[nn.Module], dtype: torch.dtype) -> Stage:
    def probabilities(batch: Tensor) -> Tensor:
        """(plain or mirrored, batch, output, R, A, S), averaged over the folds."""
        both = torch.cat([batch, batch.flip(2)]).to(dtype, memory_format=torch.channels_last_3d)
        plain, mirrored = torch.stack([stage(both).float().sigmoid() for stage in stages]).mean(0).chunk(2)
        return torch.stack([plain, mirrored.flip(2)])

    return probabilities


def sight(scan: Field, coarse: Stage, fine: Stage) -> Sighting:
    sighting = _look_at_head(scan, coarse)
    if not (blobs := next(filter(None, (_pair_in(sighting.coarse, level) for level in BLOB_LEVELS)), None)):
        return sighting
    sighting.frames = frames = crop_frames(blobs)
    device = scan.values.device
    grids = [frame.points(CROP_SHAPE, CROP_MM, device) for frame in frames]
    crops = [
        scan.around(f.centre, REACH_MM).at_most(CROP_MM).sample(grid) for f, grid in zip(frames, grids, strict=True)
    ]
    sighting.passes = fine(torch.stack([scaled_crop(crop) for crop in crops]))[:, :, OUTPUT_PROTOCOL]
    sighting.crops = torch.cat(crops)
    reached = torch.stack(grids).flatten(0, 3)
    sighting.box = scan.box_between(reached.amin(0).cpu().numpy(), reached.amax(0).cpu().numpy())
    near = scan.part(sighting.box)
    voxels = Frame(near.middle, np.diag(near.spacing)).points(near.values.shape[1:], 1.0, device)
    outlines = [Field.centred(side[None], CROP_MM) for side in sighting.passes.mean(0)]
    per_voxel = CROP_MM**3 / near.spacing.prod()
    sighting.sides = torch.cat(
        [
            _with_count(outline.sample(frame.to_local(voxels)), round(int((outline.values > 0.5).sum()) * per_voxel))
            for frame, outline in zip(frames, outlines, strict=True)
        ]
    )
    return sighting


def _with_count(probability: Tensor, count: int) -> Tensor:
    """Shift the odds so that `count` voxels are above a half.

    The mask then has the volume of the outline at 1 mm, wherever the scan's own voxels happen to fall.
    """
    if not 0 < count < probability.numel():
        return probability
    level = probability.flatten().topk(count + 1).values[-2:].mean().clamp(0.1, 0.9)
    return probability * (1 - level) / (probability * (1 - level) + (1 - probability) * level)


def _look_at_head(scan: Field, coarse: Stage) -> Sighting:
    """A first look at everything finds the brain. The second is centred on it and scaled by it, as in training."""
    source, device = scan.at_most(SOURCE_MM), scan.values.device

    def look(centre: np.ndarray, shape: Sequence[int], earlier: Field | None) -> Sighting:
        points = Frame(centre, np.eye(3)).points(shape, HEAD_MM, device)
        head = source.sample(points)
        scaled = scaled_head(head, earlier.sample(points) if earlier else None)
        return Sighting(head[0], Field.centred(coarse(scaled[None]).mean(0)[0], HEAD_MM, centre), scan)

    first = look(scan.middle, np.maximum(8 * np.ceil(scan.extent / HEAD_MM / 8), HEAD_SHAPE).astype(int).tolist(), None)
    brain = main_body(first.coarse.values[BRAIN])
    if not brain.any():
        return first
    return look(Blob.of(brain.cpu().numpy(), first.coarse).centre, HEAD_SHAPE, first.coarse.with_values(brain[None]))


def main_body(probability: Tensor) -> Tensor:
    """`probability` in and next to its largest blob, and 0 elsewhere."""
    blobs, count = ndimage.label(probability.cpu().numpy() > 0.5)
    largest = blobs == 1 + np.bincount(blobs.ravel(), minlength=count + 2)[1:].argmax()
    return probability * torch.from_numpy(ndimage.maximum_filter(largest, 3)).to(probability.device)


def _pair_in(coarse: Field, level: float) -> list[Blob]:
    """The left and the right hippocampus, if the two heaviest blobs can be those."""
    probability = coarse.values[HIPPOCAMPI].cpu().numpy()
    numbers, count = ndimage.label(probability > level, np.ones((3, 3, 3)))
    heaviest = 1 + np.argsort(np.bincount(numbers.ravel(), probability.ravel())[1:])[-2:]
    blobs = sorted(
        (Blob.of((probability - level / 2) * (numbers == n), coarse) for n in heaviest), key=lambda b: b.centre[0]
    )
    if count < 2 or min(blob.mm3 for blob in blobs) < LEAST_BLOB_MM3:
        return []
    across = blobs[1].centre - blobs[0].centre
    distance = float(np.linalg.norm(across))
    return blobs if APART_MM[0] < distance < APART_MM[1] and across[0] > 0.6 * distance else []
