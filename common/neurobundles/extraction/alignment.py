"""Aligning a case's contrasts, as a step of preprocessing."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform
from nibabel import affines
from scipy.spatial.transform import Rotation
from torch import Tensor

from ..data.geometry import SAME_PLACE_MM, bounding_box
from ..runtime import checked_device
from ..transforms.brain import empty_level
from ..transforms.grids import affine_of, placed_like, spacing_of
from ..transforms.preprocessing import signal_of
from ..transforms.registration import LEAST_OVERLAP, LEVELS, Registration, RigidRegistration
from ..transforms.volumes import PlacedVolume, Pose
from .finding import FoundBrain
from .network import VAULT, size_of

# So small a movement is within the error of measuring it. A pair on one grid has usually been registered, and what
# that has left costs the network less than interpolating again.
ALIGNED_MM, ALIGNED_ON_ONE_GRID_MM = 0.5, 1.0
LEAST_AGREEMENT = 0.25  # real pairs have over 0.4, and two heads at most 0.15
PLANES_AT_ONCE = 16


class AlignContrastsd(MapTransform):
    """Register each of `partners` rigidly to `image`, and add it to that as a channel. It follows `ExtractBraind`.

    A partner that is aligned already keeps its voxels. One that cannot be aligned is left out of `image` and
    `contrasts`, with a warning. `movements` gets each one's 4×4 matrix, from the world of `image` to its own.
    """

    def __init__(self, device: str = "cpu") -> None:
        super().__init__("image")
        self.device = checked_device(device)

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        case, image = dict(data), data["image"]
        (first, *names), (brain, *brains) = data["contrasts"], data["brains"]
        case |= {"contrasts": [first], "brains": [brain], "warnings": [*data["warnings"]], "notes": [*data["notes"]]}
        channels, case["movements"] = [image.as_tensor()[0]], {}
        for name, partner, its_brain in zip(names, case.pop("partners"), brains, strict=True):
            aligned = align(image, partner, brain, its_brain, self.device)
            if aligned.fault:
                fault = f"its {name} cannot be aligned with its {first} and was not used; it {aligned.fault}"
                case["warnings"].append(fault)
                continue
            case["notes"] += [f"its {name} was moved by {aligned.movement}"] if aligned.movement else []
            channels.append(aligned.voxels(data.get("mask")))
            case["movements"][name] = _to_world(partner) @ aligned.matrix @ np.linalg.inv(_to_world(image))
            case["contrasts"].append(name)
            case["brains"].append(its_brain)
        if len(channels) > 1:
            dtype = channels[0].dtype if all(one.dtype == channels[0].dtype for one in channels) else torch.float32
            case["image"] = placed_like(torch.stack([channel.to(dtype) for channel in channels]), image)
        return case


@dataclass(frozen=True)
class Aligned:
    """Where `partner` lies in `image`. With a `fault`, that is where their headers put it."""

    image: MetaTensor
    partner: MetaTensor
    matrix: np.ndarray  # between their millimetres as `PlacedVolume` has them
    overlap: float = 1.0  # the share of the brain that `partner` covers
    movement: str = ""  # from where the headers put it, in words
    fault: str = ""

    @property
    def shares_grid(self) -> bool:
        return _shares_grid(self.image, self.partner, self.matrix)

    def voxels(self, mask: MetaTensor | None) -> Tensor:
        """On the grid of `image`, and only within the box of `mask` if there is one."""
        if self.shares_grid:
            return self.partner.as_tensor()[0]
        return _on_grid_of(self.image, self.partner, self.matrix, mask)


def align(image: MetaTensor, partner: MetaTensor, brain: FoundBrain, its_brain: FoundBrain, device: str) -> Aligned:
    """Where `image` shows no brain, the headers are trusted."""
    by_headers = np.linalg.solve(_to_world(partner), _to_world(image))
    if not brain.is_plausible:
        places = brain.head.places(np.argwhere(brain.head.values[0].numpy() > 0.5))
        voxels = affines.apply_affine(by_headers, places) / spacing_of(partner)
        is_covered = ((voxels > -1) & (voxels < np.add(partner.shape[1:], 1))).all(1)
        return Aligned(image, partner, by_headers, np.count_nonzero(is_covered) / max(len(places), 1))
    found = _registered(image, partner, brain, its_brain, by_headers, device)
    if found.agreement < LEAST_AGREEMENT:
        fault = "shows too little of the brain" if found.overlap < LEAST_OVERLAP else "may be of another head"
        return Aligned(image, partner, by_headers, fault=fault)
    movement = "" if found.matrix is by_headers else _movement(by_headers, found.matrix, brain.centre)
    return Aligned(image, partner, found.matrix, found.overlap, movement)


def _registered(
    image: MetaTensor,
    partner: MetaTensor,
    brain: FoundBrain,
    its_brain: FoundBrain,
    by_headers: np.ndarray,
    device: str,
) -> Registration:
    rng, voxels = np.random.default_rng(0), np.argwhere(brain.shares.values[VAULT].numpy() > 0.5)
    count = LEVELS[-1][1]
    places = brain.shares.places(rng.choice(voxels, count) + rng.uniform(-0.5, 0.5, (count, 3)))
    fixed, moving = (one.with_values(one.values.to(device)) for one in map(signal_of, (image, partner)))
    registration = RigidRegistration(fixed, moving, places, size_of(brain.vault_mm3))
    found = registration.refined(by_headers)
    unmoved = registration.scored(by_headers)
    least_mm = ALIGNED_ON_ONE_GRID_MM if _shares_grid(image, partner, by_headers) else ALIGNED_MM
    is_near = registration.distance_mm(found.matrix, by_headers) < least_mm
    if unmoved.agreement > LEAST_AGREEMENT and (is_near or unmoved.agreement >= found.agreement):
        return unmoved
    by_centres = by_headers.copy()
    by_centres[:3, 3] += its_brain.centre - affines.apply_affine(by_headers, brain.centre)
    return max(found, registration.from_starts([by_headers, by_centres]), key=lambda one: one.agreement)


def _to_world(image: MetaTensor) -> np.ndarray:
    """From the millimetres of `PlacedVolume`, which start at the first voxel's corner."""
    return np.asarray(affine_of(image) @ affines.from_matvec(np.diag(1 / spacing_of(image)), np.full(3, -0.5)))


def _movement(before: np.ndarray, after: np.ndarray, centre: np.ndarray) -> str:
    mm = np.linalg.norm(affines.apply_affine(after, centre) - affines.apply_affine(before, centre))
    degrees = np.degrees(Rotation.from_matrix(after[:3, :3] @ before[:3, :3].T).magnitude())
    return f"{mm:.1f} mm and {degrees:.1f}°"


def _shares_grid(image: MetaTensor, partner: MetaTensor, matrix: np.ndarray) -> bool:
    corners, its_corners = (
        np.array([np.zeros(3), *np.diag(spacing_of(one) * one.shape[1:])]) for one in (image, partner)
    )
    gap = np.abs(affines.apply_affine(matrix, corners) - its_corners).max()
    return bool(partner.shape[1:] == image.shape[1:] and gap < SAME_PLACE_MM)


def _on_grid_of(image: MetaTensor, partner: MetaTensor, matrix: np.ndarray, mask: MetaTensor | None) -> Tensor:
    spacing, values = spacing_of(image), partner.as_tensor()
    level = empty_level(values[0].numpy())[0]
    source = PlacedVolume(values.float() - level, spacing_of(partner), np.zeros(3))
    if source.spacing.min() < 0.7 * spacing.min():
        source = source.at_most(0.7 * spacing.min())
    channel = torch.full(image.shape[1:], level)
    whole = [slice(0, side) for side in channel.shape]
    rows, *others = whole if mask is None else bounding_box(mask.as_tensor()[0].numpy())
    for start in range(rows.start, rows.stop, PLANES_AT_ONCE):
        part = slice(start, min(start + PLANES_AT_ONCE, rows.stop)), *others
        middle = affines.apply_affine(matrix, np.array([span.start + span.stop for span in part]) / 2 * spacing)
        points = Pose(middle, matrix[:3, :3] * spacing).points(channel[part].shape, 1)
        is_scanned = ((points - points.new_tensor(source.middle)).abs_() <= points.new_tensor(source.extent / 2)).all(
            -1
        )
        channel[part] += source.sample(points, padding="border")[0] * is_scanned
    return channel
