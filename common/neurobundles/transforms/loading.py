"""The first step of preprocessing: from a case's files to MetaTensors."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from monai.data import MetaTensor
from monai.transforms import MapTransform

from ..data.geometry import axes_in_memory_order
from ..data.items import as_case
from ..data.labels import LabelScheme, read_label, to_classes
from ..data.reading import Volume, require_grid_of
from ..data.scan import Scan, read_scan
from .brain import whole_digest


class LoadScand(MapTransform):
    """Read `channels` of an item's case into `image`, in RAS order and in the file's own data type.

    It adds `mask` if the case has a brain mask, and `label` (class numbers) if this transform or the item has a
    `label_scheme`. `grid` is the input file's own, and `warnings` and `notes` collect what later steps have to say.
    `voxel_digest` and `whole_digest` recognise the scan elsewhere. `has_sides` tells whether left and right matter.
    With `any_grids`, contrasts on different grids are not refused: `image` is the first, and `partners` are the others.
    With `any_contrasts`, that is always so, a case needs only one of `channels`, and `contrasts` are their names.
    A scan that has been read already is taken out of the item's list `scans`, so that later steps can free it.
    """

    def __init__(
        self,
        channels: Sequence[str],
        label_scheme: LabelScheme | None = None,
        has_sides: bool = False,
        any_contrasts: bool = False,
        any_grids: bool = False,
    ) -> None:
        super().__init__("image")
        self.channels, self.label_scheme, self.has_sides = list(channels), label_scheme, has_sides
        self.any_contrasts, self.any_grids = any_contrasts, any_grids

    def __call__(self, data: Mapping[str, Any]) -> dict[str, Any]:
        case, item = as_case(data, self.channels, any_contrasts=self.any_contrasts), dict(data)
        handed = item.pop("scans", None)
        scan: Scan = handed.pop() if handed else read_scan(case, self.channels)
        scheme = item.pop("label_scheme", self.label_scheme)
        grid = scan.reference.grid
        item.pop("label", None)
        item |= {"case": case, "grid": grid, "image": _placed(scan.channels, scan.reference)}
        item |= {"warnings": list(scan.warnings), "notes": list(scan.notes)}
        item["voxel_digest"] = hashlib.sha256(scan.channels[0][::3, ::3, ::3].astype(np.float32).tobytes()).hexdigest()
        item["whole_digest"] = whole_digest(scan.channels[0])
        for partner in () if case.any_contrasts or self.any_grids else scan.partners:
            require_grid_of(scan.reference, partner.path, partner.grid)
        if case.any_contrasts or scan.partners:
            item["partners"] = [_placed([partner.single()], partner) for partner in scan.partners]
        if case.any_contrasts:
            item["contrasts"] = list(scan.contrasts)
        if grid.is_guessed and self.has_sides:
            item["warnings"].append("its file stores no orientation, so left and right are a guess")
        if scan.mask is not None:
            item["mask"] = _placed([scan.mask], scan.reference)
        if scheme:
            values = read_label(case, scan.reference, scheme.mask_values) if scan.label is None else scan.label
            item["label"] = _placed([to_classes(case, values, scheme)], scan.reference)
        return item


def _placed(channels: Sequence[np.ndarray], source: Volume) -> MetaTensor:
    meta = {
        "filename_or_obj": str(source.path),
        "original_affine": source.grid.affine,
        "original_channel_dim": 0,
        "spatial_shape": np.array(source.grid.shape),
    }
    return MetaTensor(_stacked(channels), affine=torch.from_numpy(source.grid.ras_affine), meta=meta)


def _stacked(channels: Sequence[np.ndarray]) -> torch.Tensor:
    """Keeps the first channel's order in memory, as transposing a whole head takes longer than reading it."""
    if len(channels) == 1 and min(channels[0].strides) > 0 and channels[0].flags.writeable:
        return torch.from_numpy(channels[0])[None]
    order = axes_in_memory_order(channels[0])
    dtype = np.result_type(*channels)
    stored = np.empty((len(channels), *np.take(channels[0].shape, order)), dtype)
    stack = stored.transpose(0, *(1 + np.argsort(order)))
    for target, channel in zip(stack, channels, strict=True):
        target[...] = channel
    return torch.from_numpy(stack)
