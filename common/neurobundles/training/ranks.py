"""Several training processes under `torchrun`. With one process, all of this does nothing."""

import atexit
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel

from ..data.errors import Refusal

T = TypeVar("T")


def distribute(module: nn.Module, device: str) -> nn.Module:
    if "RANK" not in os.environ:
        raise Refusal("multi_gpu_train.yaml must be started by torchrun, as docs/training.md shows")
    is_gpu = torch.device(device).type == "cuda"
    if is_gpu:
        torch.cuda.set_device(device)
    if not distributed.is_initialized():
        distributed.init_process_group("nccl" if is_gpu else "gloo")
        atexit.register(distributed.destroy_process_group)
    return DistributedDataParallel(module, device_ids=[device] if is_gpu else None)


def is_leader() -> bool:
    return not distributed.is_initialized() or distributed.get_rank() == 0


def wait_for_all() -> None:
    if distributed.is_initialized():
        distributed.barrier()


def from_all(value: T) -> list[T]:
    """Every process's `value`, the leader's first."""
    if not distributed.is_initialized():
        return [value]
    values: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


@contextmanager
def leading(acquire: Callable[[], Any]) -> Iterator[None]:
    """Hold a lock in the leader, once every process has looked at what it guards."""
    wait_for_all()
    lock = acquire() if is_leader() else None
    try:
        yield
    finally:
        if lock:
            lock.release()
