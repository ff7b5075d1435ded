"""From a whole head to both hippocampi: find them at 4 mm, then outline each at 1 mm along its own axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ...data.geometry import Box
from ...transforms.components import largest_component
from ...transforms.volumes import PlacedVolume, Pose
from .network import BRAIN, CROP_MM, CROP_SHAPE, HEAD_MM, HEAD_SHAPE, HIPPOCAMPI, OUTPUT_PROTOCOL
from .pose import REACH_MM, SOURCE_MM, Blob, crop_poses, scaled_crop, scaled_head

LEAST_BLOB_MM3 = 150
APART_MM = (25, 90)
BLOB_LEVELS = (0.2, 0.45, 0.7)  # the lowest keeps a shrunken hippocampus whole; higher ones part blobs that touch
Stage = Callable[[Tensor], Tensor]


@dataclass
class CascadeOutput:
    """What the two stages give for one head. Without `poses`, there is no pair of hippocampi."""

    coarse: PlacedVolume  # the coarse stage's probabilities
    poses: list[Pose] = field(default_factory=list)  # left, right
    crops: Tensor | None = None  # intensities: (side, *crop)
    passes: Tensor | None = None  # the fine stage's probabilities: (plain or mirrored, side, *crop)
    box: Box = ()  # of the scan, around both crops
    sides: Tensor | None = None  # the probability of left and of right at the scan's voxels in `box`


def run_cascade(scan: PlacedVolume, coarse: Stage, fine: Stage, brain: PlacedVolume | None = None) -> CascadeOutput:
    """`brain` has the shares of the brain and of what to keep around it. Unset, the coarse stage looks for it."""
    output = CascadeOutput(_run_coarse_stage(scan.at_most(SOURCE_MM), coarse, brain))
    if not (blobs := next(filter(None, (_pair_in(output.coarse, level) for level in BLOB_LEVELS)), None)):
        return output
    output.poses = poses = crop_poses(blobs)
    device = scan.values.device
    grids = [pose.points(CROP_SHAPE, CROP_MM, device) for pose in poses]
    crops = [
        scan.around(f.centre, REACH_MM).at_most(CROP_MM).sample(grid) for f, grid in zip(poses, grids, strict=True)
    ]
    output.passes = fine(torch.stack([scaled_crop(crop) for crop in crops]))[:, :, OUTPUT_PROTOCOL]
    output.crops = torch.cat(crops)
    reached = torch.stack(grids).flatten(0, 3)
    output.box = scan.box_between(reached.amin(0).cpu().numpy(), reached.amax(0).cpu().numpy())
    near = scan.part(output.box)
    voxels = Pose(near.middle, np.diag(near.spacing)).points(near.values.shape[1:], 1.0, device)
    outlines = [PlacedVolume.centred(side[None], CROP_MM) for side in output.passes.mean(0)]
    per_voxel = CROP_MM**3 / near.spacing.prod()
    output.sides = torch.cat(
        [
            _with_count(outline.sample(pose.to_local(voxels)), round(int((outline.values > 0.5).sum()) * per_voxel))
            for pose, outline in zip(poses, outlines, strict=True)
        ]
    )
    return output


def _with_count(probability: Tensor, count: int) -> Tensor:
    """Shift the odds so that `count` voxels are above a half.

    The mask then has the volume of the outline at 1 mm, wherever the scan's own voxels happen to fall.
    """
    if not 0 < count < probability.numel():
        return probability
    level = probability.flatten().topk(count + 1).values[-2:].mean().clamp(0.1, 0.9)
    return probability * (1 - level) / (probability * (1 - level) + (1 - probability) * level)


def _run_coarse_stage(source: PlacedVolume, coarse: Stage, brain: PlacedVolume | None) -> PlacedVolume:
    """On a grid that is centred on the brain, with intensities scaled by it, as in training."""

    def look(centre: np.ndarray, shape: Sequence[int], known: PlacedVolume | None) -> PlacedVolume:
        points = Pose(centre, np.eye(3)).points(shape, HEAD_MM, source.values.device)
        tissue, kept = known.sample(points).chunk(2) if known else (None, 1)
        scaled = scaled_head(source.sample(points) * kept, tissue)
        return PlacedVolume.centred(coarse(scaled[None]).mean(0)[0], HEAD_MM, centre)

    if brain is None:
        whole = np.maximum(8 * np.ceil(source.extent / HEAD_MM / 8), HEAD_SHAPE).astype(int).tolist()
        first = look(source.middle, whole, None)
        tissue = largest_component(first.values[BRAIN])
        if not tissue.any():
            return first
        brain = first.with_values(torch.stack([tissue, torch.ones_like(tissue)]))
    return look(Blob.of(brain.values[0].cpu().numpy(), brain).centre, HEAD_SHAPE, brain)


def _pair_in(coarse: PlacedVolume, level: float) -> list[Blob]:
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
