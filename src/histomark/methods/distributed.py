"""Training in several processes, as started by torchrun. With one process, each function does nothing."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import torch
from torch import Tensor, distributed, nn

# The others wait while the first process trains heads, which can take hours.
_PATIENCE = timedelta(days=2)


def rank() -> int:
    return distributed.get_rank() if _joined() else 0


def world_size() -> int:
    return distributed.get_world_size() if _joined() else 1


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


@contextmanager
def process_group(device: torch.device) -> Iterator[torch.device]:
    """Join the processes that torchrun started, if any, and give this one's device."""
    if int(os.environ.get("WORLD_SIZE", "1")) == 1 or _joined():
        yield device
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield device
    finally:
        distributed.destroy_process_group()


@contextmanager
def first_process_first() -> Iterator[None]:
    """The others enter the block once the first has left it, and so find its files made."""
    if _joined() and rank() > 0:
        distributed.barrier()
    yield
    if _joined() and rank() == 0:
        distributed.barrier()


def as_first_sees(answer: bool) -> bool:
    """The first process's answer, so that all take the same branch."""
    answers = [answer]
    if _joined():
        distributed.broadcast_object_list(answers)
    return answers[0]


def gather(tensor: Tensor) -> Tensor:
    """Every process's rows, in the order of their ranks."""
    if not _joined():
        return tensor
    parts = [torch.empty_like(tensor) for _ in range(world_size())]
    distributed.all_gather(parts, tensor.contiguous())
    return torch.cat(parts)


def synchronised(module: nn.Module, device: torch.device) -> nn.Module:
    """`module`, with its gradients averaged over the processes."""
    if not _joined():
        return module
    # Queues are built from gathered keys, so they agree with no copying.
    devices = [device] if device.type == "cuda" else None
    # Newer versions of torch prefer another name for the last argument, which older ones lack.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return nn.parallel.DistributedDataParallel(module, device_ids=devices, broadcast_buffers=False)


def share_batch_statistics(module: nn.Module, device: torch.device) -> None:
    """Normalise over the whole batch. PyTorch can do so on GPUs only."""
    if _joined() and device.type == "cuda":
        # timm's converter, since torch's drops the activation that some timm layers fuse with the norm.
        from timm.layers import convert_sync_batchnorm

        convert_sync_batchnorm(module)
