"""CPCC over a whole dataset."""

from typing import Any

import torch
from torch import Tensor

from . import _checks as checks
from ._autograd import choose_backend
from ._distributed import GlobalBatch
from ._steps import Pool, lift_source, result_dtype
from .backends import lacks_float64
from .backends.interface import ClassSums
from .loss import loss_step
from .tree import LabelTree


class CPCCAccumulator:
    """`hyp_cpcc` of every batch so far, taken together, in constant memory: it keeps only class sums.

    The options are those of `hyp_cpcc`. With `group`, every rank calls `compute` and gets the value of all.
    """

    def __init__(
        self,
        tree: LabelTree,
        *,
        metric: str = "poincare_mean",
        c: float | Tensor = 1.0,
        eps: float = 4e-3,
        leaf_only: bool = False,
        min_count: int = 1,
        ignore_index: int = -100,
        group: Any = None,
        backend: str | None = None,
    ) -> None:
        checks.check_tree(tree)
        c = c.item() if isinstance(c, Tensor) else c  # one curvature must hold for every batch
        options = metric, c, eps, leaf_only, min_count, ignore_index, group, "torch"
        self._step, _ = loss_step(tree, torch.device("cpu"), options, (0.0, 1.0, 0.0))
        self._tree, self._backend = tree, backend
        self.reset()

    def reset(self) -> None:
        self._total: ClassSums | None = None

    def update(self, z: Tensor, y: Tensor) -> None:
        checks.check_matrix("z", z)
        y = checks.checked_labels(y, z, self._tree.num_classes)
        z = z.detach()
        if lacks_float64(z.device):
            z, y = z.cpu(), y.cpu()
        step, total = self._step, self._total
        if total is not None:
            checks.check_same_device("z", z, "the earlier batches", total.sums)
            if z.shape[1] + 1 != total.sums.shape[1]:
                raise ValueError(
                    f"z has {z.shape[1]} columns, but earlier batches had {total.sums.shape[1] - 1}"
                )
        backend, source = choose_backend(self._backend, z.device), lift_source(step.metric)
        # Finding a batch's classes would make a GPU wait, so there every class has a row.
        pool = Pool(
            backend, step.num_classes, step.ignore_index, source, step.c, step.eps, dense=not z.is_cpu
        )
        sums, counts, slots = pool.forward(z, y)
        if total is None:
            with torch.inference_mode(False):  # later batches may come outside it
                zeros = torch.zeros(len(counts), sums.shape[1], dtype=sums.dtype, device=z.device)
                every_class = torch.arange(len(counts), dtype=slots.dtype, device=z.device)
                total = self._total = ClassSums(zeros, torch.zeros_like(counts), every_class)
        if len(sums) == len(counts):
            total.sums.add_(sums)
        else:
            (classes,) = counts.nonzero(as_tuple=True)
            total.sums.index_add_(0, classes, sums[: len(classes)])
        total.counts.add_(counts)
        self._dtype = result_dtype(z)

    def compute(self) -> Tensor:
        """The correlation so far. More batches may follow."""
        step, total = self._step, self._total
        if total is None:
            if step.group:
                raise RuntimeError(
                    "with a group, every rank calls update() before compute(), even with no rows"
                )
            return torch.zeros(())
        if step.group:
            total = GlobalBatch(total, step.group, dense=True).pooled
        device = total.sums.device
        step = step._replace(backend=choose_backend(self._backend, device), tree=self._tree.key)
        return step.correlate(total, step.c, device, self._dtype)[0]
