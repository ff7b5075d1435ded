"""Where and how networks run: device, precision, and the ranks of `torchrun`."""

import atexit
import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from ignite import distributed as idist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from .data.errors import Refusal, require_choice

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


def cpu_has_bf16() -> bool:
    """Without these instructions PyTorch emulates bf16, many times slower than fp32."""
    return bool(torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


def compute_type(precision: str, device: torch.device | str) -> torch.dtype:
    if require_choice("precision", precision, ("auto", *PRECISIONS)) != "auto":
        return PRECISIONS[precision]
    device = torch.device(device)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if device.type == "cpu" and cpu_has_bf16() else torch.float32


def reuse_freed_memory() -> None:
    """glibc returns each large tensor to the kernel, which clears its pages again for the next one.

    This cannot be undone, so only a command that owns its process calls it.
    """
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


def autocast(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[Any]:
    return nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype)


def distribute(module: nn.Module, device: str, has_idle_parameters: bool = False) -> nn.Module:
    if "RANK" not in os.environ:
        raise Refusal("multi_gpu_train.yaml must be started by torchrun, as docs/training.md shows")
    is_gpu = torch.device(device).type == "cuda"
    if not torch.distributed.is_initialized():
        idist.initialize("nccl" if is_gpu else "gloo")
        atexit.register(idist.finalize)
    return DistributedDataParallel(
        module, device_ids=[device] if is_gpu else None, find_unused_parameters=has_idle_parameters
    )


def is_rank_zero() -> bool:
    return idist.get_rank() == 0


def all_gather(*numbers: float) -> list[list[float]]:
    """For each of `numbers`, every rank's value, that of rank zero first."""
    if idist.get_world_size() == 1:
        return [[number] for number in numbers]
    gathered: Any = idist.all_gather(torch.tensor([numbers], dtype=torch.float64))
    return gathered.T.tolist()
