"""Running class sums: the loss's value comes from a moving average, its gradient through this batch."""

import torch
from torch import Tensor

from .backends.interface import ClassSums


def blend(batch: ClassSums, running: Tensor, momentum: float) -> tuple[ClassSums, Tensor]:
    """The sums to correlate, and the new state [C, 2 + D]: each class's rows so far, then its average sum.

    A class moves only in batches that hold it, so a rare one is not forgotten, and its first batch sets it.
    A non-finite batch reaches the loss but not the state.
    """
    rows, average = running[:, :1], running[:, 1:]
    counts = batch.counts[:, None]
    share = (counts > 0) * (1 - momentum * (rows > 0).double())
    rows, average = rows + counts, average.lerp(batch.sums, share)
    state = torch.cat([rows, average], 1).where(batch.sums.sum().isfinite(), running)
    return ClassSums(average, rows[:, 0].long(), batch.slots), state
