"""Each differentiable operation as a forward and a backward pass over a back end.

A step holds only numbers and strings, so it can be spelled out as the arguments of a registered op.
`forward` returns the differentiable result first, then what `backward` needs. `shapes` returns
empty tensors like them. `backward` returns a gradient for each of the first inputs that has one.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from . import backends
from ._distributed import GlobalBatch, reduces_densely
from .backends.interface import ClassSums, Labels, Lift, Objective, Placing, Remap, most_slots
from .running import blend
from .tree import TreeTables, tree_of

Tensors = tuple[Tensor, ...]


def result_dtype(z: Tensor) -> torch.dtype:
    return torch.float64 if z.dtype == torch.float64 else torch.float32


def lift_source(metric: str) -> str:
    """Only the Einstein midpoint maps rows before it averages them."""
    return "tangent" if metric == "poincare_mean" else "euclidean"


def _rows(x: Tensor) -> Tensor:
    return x if x.stride(1) == 1 and not x.is_neg() else x.clone(memory_format=torch.contiguous_format)


class Loss(NamedTuple):
    """(z, c, y, running) to (loss, terms, slots, dsums, *update). `c` and `running` may be None."""

    backend: str
    tree: str
    num_classes: int
    group: str
    metric: str
    c: float
    eps: float
    leaf_only: bool
    min_count: int
    ignore_index: int
    offset: float
    cpcc_weight: float
    center_weight: float
    momentum: float
    gradient: bool

    def _pooling(self, c: Tensor | None, y: Tensor) -> tuple[Labels, Lift]:
        lift = Lift(lift_source(self.metric), self.c if c is None else c, self.eps)
        return Labels(y, self.num_classes, self.ignore_index), lift

    def _dense(self, y: Tensor, running: Tensor | None) -> bool:
        if running is None:
            return self.group != "" and reduces_densely(self.num_classes)
        return self.group != "" or y.dim() == 2 or y.shape[0] >= self.num_classes

    def slots(self, y: Tensor, running: Tensor | None) -> int:
        return most_slots(y, self.num_classes, self._dense(y, running))

    def forward(self, z: Tensor, c: Tensor | None, y: Tensor, running: Tensor | None) -> Tensors:
        labels, lift = self._pooling(c, y)
        dense = self._dense(y, running)
        local = pooled = backends.get(self.backend).pool(_rows(z), labels, lift, dense)
        if self.group:
            batch = GlobalBatch(local, self.group, dense)
            pooled = batch.pooled
        update = () if running is None else blend(pooled, running, self.momentum, self.slots(y, running))
        loss, terms, dsums = self.correlate(pooled, lift.c, z.device, result_dtype(z))
        if dsums is None:
            return loss, terms, *update
        if self.group:
            dsums = batch.local_gradient(dsums)
        return loss, terms, local.slots, dsums, *update

    def correlate(
        self, pooled: ClassSums, c: float | Tensor, device: torch.device, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        weights = self.offset, self.cpcc_weight, self.center_weight
        objective = Objective(self.metric, c, self.eps, self.leaf_only, self.min_count, *weights)
        kernels = backends.get("torch" if self.metric == "l1" else self.backend)
        return kernels.correlate(pooled, tree_of(self.tree).tables(device), objective, dtype, self.gradient)

    def shapes(self, z: Tensor, c: Tensor | None, y: Tensor, running: Tensor | None) -> Tensors:
        outputs = z.new_empty((), dtype=result_dtype(z)), z.new_empty(2, dtype=torch.float64)
        rows = self.slots(y, running)
        slots = z.new_empty(self.num_classes, dtype=torch.int32)
        saved = (slots, z.new_empty(rows, z.shape[1] + 1, dtype=torch.float64)) if self.gradient else ()
        if running is None:
            return outputs + saved
        classes = () if self._dense(y, running) else (z.new_empty(rows, dtype=torch.int64),)
        return *outputs, *saved, *classes, running.new_empty(rows, running.shape[1])

    def backward(
        self, upstream: Tensor, z: Tensor, c: Tensor | None, y: Tensor, _: None, *saved: Tensor
    ) -> Tensors:
        terms, slots, dsums = saved[:3]
        labels, lift = self._pooling(c, y)
        dz, radial = backends.get(self.backend).unpool(
            _rows(z), labels, lift, slots, dsums, upstream, c is not None
        )
        if c is None or radial is None:
            return (dz,)
        # c enters only as √c·z, and as the factor 1/√c on the centre term.
        return dz, (radial.sum() - terms[1] * self.center_weight * upstream) / (2 * c)


class Pool(NamedTuple):
    """(z, y) to (sums, counts, slots). Only with `dense` is their shape known ahead."""

    backend: str
    num_classes: int
    ignore_index: int
    source: str
    c: float
    eps: float
    dense: bool = True

    def _pooling(self, y: Tensor) -> tuple[Labels, Lift]:
        return Labels(y, self.num_classes, self.ignore_index), Lift(self.source, self.c, self.eps)

    def forward(self, z: Tensor, y: Tensor) -> Tensors:
        return tuple(backends.get(self.backend).pool(_rows(z), *self._pooling(y), self.dense))

    def shapes(self, z: Tensor, y: Tensor) -> Tensors:
        counts = z.new_empty(self.num_classes, dtype=torch.int64)
        return z.new_empty(self.num_classes, z.shape[1] + 1, dtype=torch.float64), counts, counts.int()

    def backward(self, upstream: Tensor, z: Tensor, y: Tensor, counts: Tensor, slots: Tensor) -> Tensors:
        kernels, one = backends.get(self.backend), upstream.new_ones(())
        return (kernels.unpool(_rows(z), *self._pooling(y), slots, upstream.contiguous(), one, False)[0],)


class Place(NamedTuple):
    """What `Pool` gives to every node's (prototype, count)."""

    backend: str
    tree: str
    num_nodes: int
    metric: str
    c: float
    eps: float
    float64: bool

    def _inputs(self, sums: Tensor, counts: Tensor, slots: Tensor) -> tuple[ClassSums, TreeTables, Placing]:
        tables = tree_of(self.tree).tables(sums.device)
        return ClassSums(sums, counts, slots), tables, Placing(self.metric, self.c, self.eps)

    def _dtype(self) -> torch.dtype:
        return torch.float64 if self.float64 else torch.float32

    def forward(self, *pooled: Tensor) -> Tensors:
        return backends.get(self.backend).prototypes(*self._inputs(*pooled), self._dtype())

    def shapes(self, sums: Tensor, counts: Tensor, slots: Tensor) -> Tensors:
        return sums.new_empty(self.num_nodes, sums.shape[1] - 1, dtype=self._dtype()), counts.new_empty(
            self.num_nodes
        )

    def backward(self, upstream: Tensor, *saved: Tensor) -> Tensors:
        return (backends.get(self.backend).prototypes_backward(*self._inputs(*saved[:3]), _rows(upstream)),)


class Convert(NamedTuple):
    """x to x in another model."""

    backend: str
    source: str
    target: str
    c: float
    eps: float

    def forward(self, x: Tensor) -> Tensors:
        return (backends.get(self.backend).remap(_rows(x), Remap(*self[1:])),)

    def shapes(self, x: Tensor) -> Tensors:
        return (x.new_empty(x.shape),)

    def backward(self, upstream: Tensor, x: Tensor) -> Tensors:
        return (backends.get(self.backend).remap_backward(_rows(x), Remap(*self[1:]), _rows(upstream)),)


class Distances(NamedTuple):
    """(x, y) to (distances, what the back end keeps of each pair)."""

    backend: str
    c: float

    def forward(self, x: Tensor, y: Tensor) -> Tensors:
        return backends.get(self.backend).distances(_rows(x), _rows(y), self.c)

    def shapes(self, x: Tensor, y: Tensor) -> Tensors:
        return x.new_empty(x.shape[0], y.shape[0]), x.new_empty(x.shape[0], y.shape[0])

    def backward(self, upstream: Tensor, x: Tensor, y: Tensor, saved: Tensor) -> Tensors:
        return backends.get(self.backend).distances_backward(
            _rows(x), _rows(y), self.c, saved, _rows(upstream)
        )
