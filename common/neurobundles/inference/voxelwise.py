"""One patch per voxel, as the papers describe. Slow and plainly right: the oracle of the dense inferers."""

from typing import Any

import torch
from monai.networks import eval_mode
from torch import Tensor

from ..model.building import description_of
from ..transforms.gathering import VolumeBank
from .inferer import VolumeInferer

BATCH = 50


class VoxelwiseInferer(VolumeInferer):
    def predict(self, volume: Tensor, network: Any, dtype: torch.dtype) -> Tensor:
        outputs = description_of(network).network_arguments["out_channels"]
        scores = volume.new_zeros((outputs, *volume.shape[1:]))
        voxels = volume[-1].nonzero()
        scores[:, voxels[:, 0], voxels[:, 1], voxels[:, 2]] = voxel_scores(volume, voxels, network, dtype).T
        return scores.softmax(0)


def voxel_scores(volume: Tensor, voxels: Tensor, network: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    """The network's scores, (voxel, output), for `voxels` (voxel, 3) of a prepared volume."""
    bank = VolumeBank([volume[:-1]], volume.device)
    with eval_mode(network), torch.autocast(volume.device.type, dtype, enabled=dtype != torch.float32):
        batches = (bank.patches(torch.zeros_like(some[:, 0]), some, network.views) for some in voxels.split(BATCH))
        return torch.cat([network.classify(*patches).flatten(1).float() for patches in batches])
