"""The choice of device and precision, and networks made ready to run fast on them."""

import copy
import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from ..data.errors import require_choice

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def default_device() -> str:
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if torch.cuda.is_available() else "cpu"


def checked_device(name: Any) -> str:
    if name == "auto":
        return default_device()
    try:
        torch.zeros(1, device=str(name))
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"a device that this machine has, such as {default_device()}") from error
    return str(name)


def processor_has_bf16() -> bool:
    """Without these instructions PyTorch emulates bf16, many times slower than fp32."""
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def compute_type(precision: str, device: torch.device | str) -> torch.dtype:
    if require_choice("precision", precision, ("auto", *PRECISIONS)) != "auto":
        return PRECISIONS[precision]
    device = torch.device(device)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if device.type == "cpu" and processor_has_bf16() else torch.float32


@cache
def reuse_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, which clears its pages again for the next one."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)


@contextmanager
def exact_fp32() -> Iterator[None]:
    """cuDNN otherwise rounds fp32 convolutions to TF32's ten bits."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


def channels_last(network: nn.Module) -> nn.Module:
    for module in network.modules():
        if isinstance(module, nn.Conv3d):
            module.weight.data = module.weight.data.contiguous(memory_format=torch.channels_last_3d)
    return network


def tuned_copy(network: nn.Module, dtype: torch.dtype) -> nn.Module:
    """A copy for inference: batch norm folded into the convolution before it, channels last, weights in `dtype`."""
    tuned = copy.deepcopy(network).eval()
    for layers in [module for module in tuned.modules() if isinstance(module, nn.Sequential)]:
        for index in range(len(layers) - 1):
            convolution, norm = layers[index], layers[index + 1]
            if isinstance(convolution, nn.Conv3d) and isinstance(norm, nn.BatchNorm3d):
                layers[index], layers[index + 1] = fuse_conv_bn_eval(convolution, norm), nn.Identity()
    for module in tuned.modules():
        if not isinstance(module, nn.BatchNorm3d):  # its kernels take fp32 statistics with any input
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.to(dtype)
    return channels_last(tuned).requires_grad_(False)


class TunedCopies:
    """Keeps each network's `tuned_copy` until its weights change."""

    def __init__(self) -> None:
        self._kept: WeakKeyDictionary[nn.Module, tuple[torch.dtype, torch.Tensor, nn.Module]] = WeakKeyDictionary()

    def of(self, network: nn.Module, dtype: torch.dtype) -> nn.Module:
        weights = torch.cat([tensor.detach().flatten() for tensor in network.state_dict().values()])
        kept = self._kept.get(network)
        if not (kept and kept[0] == dtype and kept[1].device == weights.device and torch.equal(kept[1], weights)):
            kept = self._kept[network] = dtype, weights, tuned_copy(network, dtype)
        return kept[2]
