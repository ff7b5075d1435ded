"""One patch per voxel, as the papers describe. Slow and plainly right: the oracle of the dense inferers."""

from typing import Any

import torch
from monai.networks import eval_mode
from torch import Tensor

from ..runtime import autocast
from ..sampling.bank import VolumeBank
from .base import VolumeInferer

BATCH = 50


class VoxelwiseInferer(VolumeInferer):
    """For the networks of `networks/views.py`."""

    def predict(self, image: Tensor, mask: Tensor, network: Any, dtype: torch.dtype) -> Tensor:
        scores = voxel_scores(image, mask.nonzero(), network, dtype).T
        logits = image.new_zeros((len(scores), *mask.shape))
        logits[:, mask] = scores
        return logits


def voxel_scores(image: Tensor, voxels: Tensor, network: Any, dtype: torch.dtype = torch.float32) -> Tensor:
    """The network's logits, (voxel, output), for `voxels` (voxel, 3) of an image."""
    bank = VolumeBank([image], image.device)
    with eval_mode(network), autocast(image.device, dtype):
        batches = (bank.patches(torch.zeros_like(some[:, 0]), some, network.views) for some in voxels.split(BATCH))
        return torch.cat([network.classify(*patches).flatten(1).float() for patches in batches])
