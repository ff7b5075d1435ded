"""Copies of a network that are fused for inference."""

import copy
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval


def channels_last(network: nn.Module) -> nn.Module:
    for module in network.modules():
        if isinstance(module, nn.Conv3d):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last_3d)
    return network


def copy_of(network: nn.Module) -> nn.Module:
    """`deepcopy` refuses the outputs that a network keeps from its last step, as DynUNet does for deep supervision."""
    values = [value for module in network.modules() for value in vars(module).values()]
    kept = [item for value in values for item in (value if isinstance(value, list) else [value])]
    return copy.deepcopy(network, {id(one): one.detach() for one in kept if torch.is_tensor(one) and not one.is_leaf})


def fused_copy(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """Batch norm folded into the convolution before it, and kernels channels last in `dtype`. Run it under autocast."""
    fused = copy_of(network).eval()
    # A subclass of Sequential need not run its layers in a row.
    for layers in [module for module in fused.modules() if type(module) is nn.Sequential]:
        for index in range(len(layers) - 1):
            convolution, norm = layers[index], layers[index + 1]
            if isinstance(convolution, nn.Conv3d) and type(norm) is nn.BatchNorm3d and norm.track_running_stats:
                layers[index], layers[index + 1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
    for module in fused.modules():
        if isinstance(module, nn.Conv3d | nn.ConvTranspose3d):
            module.to(dtype)
    return channels_last(fused).requires_grad_(False)


class FusedCopies:
    """Keeps each network's `fused_copy` until its weights change."""

    def __init__(self) -> None:
        self._kept: WeakKeyDictionary[nn.Module, tuple[torch.dtype, torch.Tensor, nn.Module]] = WeakKeyDictionary()

    def of(self, network: nn.Module, dtype: torch.dtype) -> nn.Module:
        tensors = [tensor.detach().flatten() for tensor in network.state_dict().values()]
        if not tensors:
            return network
        weights, kept = torch.cat(tensors), self._kept.get(network)
        if not (kept and kept[0] == dtype and kept[1].device == weights.device and torch.equal(kept[1], weights)):
            kept = self._kept[network] = dtype, weights, fused_copy(network, dtype)
        return kept[2]
