"""Preprocessing: from a loaded scan to the volume that a network sees."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import Compose, MapTransform, allow_missing_keys_mode
from nibabel import affines

from ..data.case import Case
from ..data.errors import Refusal
from ..data.geometry import bounding_box, format_numbers
from ..data.scan import Scan
from .brain import empty_level, no_signal, not_empty, z_score
from .grids import (
    bordered_to_source,
    cropped_to,
    padded,
    placed_like,
    resample,
    resample_classes,
    resampled_like,
    spacing_of,
)
from .loading import LoadScand
from .volumes import PlacedVolume

MAX_MODEL_VOXELS = 1 << 28
MAX_EXTENT_MM = 600
SAME_SPACING = 0.03
MASK_META = "brain_mask"  # an engine hands its inferer the image alone, so the mask travels in its metadata too


def source_of(data: Mapping[str, Any]) -> str:
    """The file to name in messages."""
    return str(data["image"].meta.get("filename_or_obj", "the image"))


def require_size_of_a_head(image: MetaTensor) -> None:
    extent = spacing_of(image) * image.shape[1:]
    if extent.max() > MAX_EXTENT_MM:
        cause = f"spans {format_numbers(extent)} mm, beyond the limit of {MAX_EXTENT_MM}"
        raise Refusal(f"{source_of({'image': image})}: {cause}; check its voxel size")


def signal_of(image: MetaTensor, margin_mm: float = MAX_EXTENT_MM) -> PlacedVolume:
    """The first contrast of a raw scan, 0 in air and without hot voxels, in voxels of about a millimetre or more.

    Of empty space around it, `margin_mm` is kept.
    """
    channel, spacing = image.as_tensor()[0].numpy(), spacing_of(image)
    steps = np.maximum(1.25 // spacing, 1).astype(int)
    channel = channel[tuple(slice(None, None, step) for step in steps)]
    empty, sample = empty_level(channel)[0], channel[::3, ::3, ::3].astype(np.float32)
    is_filled = sample != empty if (sample != empty).any() else np.ones_like(sample, bool)
    values, box = sample[is_filled], bounding_box(is_filled, round(margin_mm / (3 * (steps * spacing).min())))
    top = float(np.quantile(values, 0.999))
    zero = no_signal(values, empty, float(values.clip(max=top).std()))
    signal = channel[tuple(slice(3 * span.start, 3 * span.stop) for span in box)].astype(np.float32)
    if zero != empty:
        signal[signal == empty] = zero
    scaled = torch.from_numpy(signal).clamp_(zero, max(top, zero)).sub_(zero).div_(max(top - zero, 1e-30))
    first = 3 * steps * [span.start for span in box]
    return PlacedVolume(scaled[None], steps * spacing, (first + (1 - steps) / 2) * spacing)


class CropBraind(MapTransform):
    """Crop `image`, `mask` and `label` to the brain: the `mask`, or else where the first contrast is not empty.

    `background` gets each contrast's value in empty space, and `native_label` keeps the whole label. With
    `keep_stripped`, `stripped` keeps the contrasts in their own intensities, and 0 outside the brain.
    """

    def __init__(self, keep_stripped: bool = False) -> None:
        super().__init__("image")
        self.keep_stripped = keep_stripped

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image: MetaTensor = data["image"]
        channels = image.as_tensor().numpy()
        levels, noises = zip(*map(empty_level, channels), strict=True)
        if "mask" in data:
            mask = data["mask"].as_tensor()[0].numpy().astype(bool, copy=False)
        else:
            mask = not_empty(channels[0], levels[0], noises[0])
        box = bounding_box(mask) if mask.any() else (slice(0, 0),) * 3
        if min(mask[box].shape) < 3:
            raise Refusal(f"{source_of(data)}: holds next to nothing, {mask.sum()} voxels that are not empty")
        shift = affines.from_matvec(np.eye(3), [span.start for span in box])
        crops = {"image": np.array(channels[(slice(None), *box)], np.float32, order="C")}
        crops["mask"] = np.ascontiguousarray(mask[box])[None]
        if self.keep_stripped:
            crops["stripped"] = np.where(crops["mask"], crops["image"], 0)
        case = {**data, **{key: placed_like(torch.from_numpy(crop), image, shift) for key, crop in crops.items()}}
        if "label" in data:
            case |= {"native_label": data["label"], "label": cropped_to(data["label"], box)}
        return case | {"background": np.array(levels)}


class ZScored(MapTransform):
    """Z-score each contrast of `image` within `mask`, and set all outside it to the z-score of `background`."""

    def __init__(self, clip_outliers: bool = True) -> None:
        super().__init__("image")
        self.clip_outliers = clip_outliers

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        channels, mask = data["image"].as_tensor().numpy().astype(np.float32), data["mask"].as_tensor()[0].numpy()
        try:
            pairs = zip(channels, data["background"].tolist(), strict=True)
            background = [z_score(channel, mask, level, self.clip_outliers) for channel, level in pairs]
        except ValueError as error:
            raise Refusal(f"{source_of(data)}: {error}") from error
        image = placed_like(torch.from_numpy(channels), data["image"])
        return {**data, "image": image, "background": np.array(background, np.float32)}


def intensities_of(data: Mapping[str, Any], channel: int = 0) -> torch.Tensor:
    """One contrast of a z-scored case, with no signal at 0."""
    image, mask = data["image"].as_tensor()[channel : channel + 1], data["mask"].as_tensor()
    empty = float(data["background"][channel])
    zero = no_signal(image[:, ::3, ::3, ::3][mask[:, ::3, ::3, ::3]].numpy(), empty, sigma=1)
    return image - empty if zero == empty else (image - zero).clamp_min_(0) * mask


def z_scored_brain(case: Case, scan: Scan, clip_outliers: bool) -> dict[str, Any]:
    """What preprocessing makes of a scan before the model's grid, which is what fingerprints and digests are of."""
    return ZScored(clip_outliers)(CropBraind()(LoadScand([])({"case": case, "scans": [scan]})))


class ToModelGridd(MapTransform):
    """Resample `image`, `mask` and `label` to `spacing_mm`, and give them a border of one empty voxel.

    `native_image` and `native_mask` keep the first two at the scan's own voxel size.
    """

    def __init__(self, spacing_mm: Sequence[float]) -> None:
        super().__init__("image")
        self.spacing_mm = spacing_mm

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        image, mask = data["image"], data["mask"]
        shape = self._shape_of(data)
        volumes = {"image": padded(resample(image.as_tensor(), shape), data["background"].tolist())}
        # Any voxel that touches the brain is labelled, so the rim survives the way back to the scan's own voxels.
        volumes["mask"] = padded(resample(mask.as_tensor().float(), shape) > 0, [0])
        if "label" in data:
            volumes["label"] = padded(resample_classes(data["label"].as_tensor().contiguous(), shape), [0])
        to_native = bordered_to_source(shape, image.shape[1:])
        placed = {key: placed_like(volume, image, to_native) for key, volume in volumes.items()}
        return {**data, **placed, "native_image": image, "native_mask": mask}

    def _shape_of(self, data: Mapping[str, Any]) -> list[int]:
        ratios = spacing_of(data["image"]).round(4) / self.spacing_mm
        ratios[np.abs(ratios - 1) < SAME_SPACING] = 1
        shape = np.maximum(np.round(np.array(data["image"].shape[1:]) * ratios), 1)
        if shape.prod() > MAX_MODEL_VOXELS:
            cause = f"needs {format_numbers(shape)} of the model's voxels"
            raise Refusal(f"{source_of(data)}: {cause}; the limit is {MAX_MODEL_VOXELS:,}")
        return [int(side) for side in shape]


class ToModelInputd(MapTransform):
    """The last step: apply the user's `transforms`, and leave `mask` and `label` on the grid that `image` then has.

    If `channels` are fewer than `model_channels`, the others are 0 throughout, as in training with single contrasts.
    """

    def __init__(
        self,
        transforms: Sequence[Callable[..., Any]] = (),
        channels: Sequence[str] = (),
        model_channels: Sequence[str] = (),
    ) -> None:
        super().__init__("image")
        self.transforms, self.channels, self.model_channels = Compose(transforms).flatten(), channels, model_channels

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        case = self._transformed(data) if len(self.transforms) else dict(data)
        image = case["image"].as_tensor()
        if len(self.channels) < len(self.model_channels):
            image = torch.stack([image[0] * (name in self.channels) for name in self.model_channels])
        case["image"] = placed_like(image, case["image"])
        case["image"].meta[MASK_META] = case["mask"].as_tensor()
        return case

    def _transformed(self, data: Mapping[str, Any]) -> dict[str, Any]:
        # One list serves training and inference, which has no label. Some transforms work in place.
        has_keys = any(isinstance(step, MapTransform) for step in self.transforms.flatten().transforms)
        copied = {**data, "image": data["image"].clone()}
        if has_keys and "label" not in data:
            with allow_missing_keys_mode(self.transforms):
                case = dict(self.transforms(copied))
        else:
            case = dict(self.transforms(copied))
        image = case["image"] = case["image"].float()
        # Transforms that change the grid may have left these behind, or interpolated them.
        for key in {"mask", "label"} & data.keys():
            is_regridded = key == "mask" or not torch.equal(case[key].as_tensor(), case[key].as_tensor().round())
            source = data[key] if is_regridded else case[key]
            case[key] = placed_like(resampled_like(source, image, "nearest").to(data[key].dtype), image)
        return case
