"""Where a run computes: the device, the precision, and this process's share of the work under torchrun."""

import importlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)
Value = TypeVar("Value")


@dataclass(frozen=True)
class World:
    device: torch.device
    dtype: torch.dtype  # of the encoder's arithmetic
    rank: int = 0
    size: int = 1

    @classmethod
    def alone(cls, precision: str, device: str = "auto") -> "World":
        """One process that does all the work."""
        if device == "cuda" and not torch.cuda.is_available():
            raise ValueError("--device cuda was asked for, but torch finds no GPU")
        if device == "cpu" or not torch.cuda.is_available():
            return cls(
                torch.device("cpu"), torch.float32 if precision == "auto" else getattr(torch, precision)
            )
        if precision == "auto":
            precision = "bfloat16" if torch.cuda.is_bf16_supported(including_emulation=False) else "float16"
        return cls(torch.device("cuda", torch.cuda.current_device()), getattr(torch, precision))

    @classmethod
    @contextmanager
    def join(cls, precision: str, device: str) -> Iterator["World"]:
        """This process among those that torchrun started, or alone without it."""
        if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "LOCAL_RANK" not in os.environ:
            yield cls.alone(precision, device)
            return
        if device != "cpu" and torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        own = cls.alone(precision, device)
        # Imported later, as DDP does, it would hold the group for good in its default arguments. The group's
        # threads would then outlive Python, and now and then abort the process as it exits.
        importlib.import_module("torch.distributed.nn")
        dist.init_process_group("nccl" if own.on_gpu else "gloo")
        try:
            yield cls(own.device, own.dtype, dist.get_rank(), dist.get_world_size())
        finally:
            dist.destroy_process_group()

    @property
    def on_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    @property
    def group(self) -> Any:
        return dist.group.WORLD if self.size > 1 else None

    def seed(self, seed: int) -> None:
        """Much quicker than `torch.manual_seed`, which records a traceback for each kind of device."""
        torch.default_generator.manual_seed(seed)
        if self.on_gpu:
            torch.cuda.manual_seed(seed)

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def place(self, model: Model) -> Model:
        """Move a model to the device, with its convolutions channels-last."""
        return model.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def rows(self, total: int) -> slice:
        """This process's share of `total` rows."""
        return slice(total * self.rank // self.size, total * (self.rank + 1) // self.size)

    def gather(self, own: Tensor, total: int) -> Tensor:
        """All `total` rows, from each process's share.

        The gradient reaches `own` times the number of processes, so that when every process computes the
        same loss of the result, DDP's averaging gives the gradient of one process with the whole batch.
        """
        if self.size == 1:
            return own
        whole = own.new_zeros(total, *own.shape[1:])
        whole[self.rows(total)] = own.detach()
        dist.all_reduce(whole)
        if own.requires_grad:
            whole[self.rows(total)] += self.size * (own - own.detach())
        return whole

    def from_main(self, value: Value) -> Value:
        """The main process's `value`, on every process: they need share no disk."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box)
        return box[0]
