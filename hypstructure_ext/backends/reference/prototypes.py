"""Class sums to the prototypes of the nodes above them, and back."""

import torch
from torch import Tensor

from ...tree.tables import TreeTables
from ..interface import FLAT, LEAST_ROOM, SPHERE, ClassSums, Placing
from .radial import Radial, between, polar, pull_back


class Prototypes:
    """Each node's prototype. It lies along the mean s/t of its sum (t, s), at a radius set by the metric."""

    def __init__(self, sums: Tensor, metric: str, eps: float) -> None:
        self.time = sums[:, :1]
        self.mean, self.direction = polar(sums[:, 1:] / self.time)
        if metric == "poincare_mean":  # the mean is the Einstein midpoint, in Klein coordinates
            self.radius = between("klein", "poincare", self.mean.clamp(max=1 - LEAST_ROOM), eps)
        elif metric == "poincare_exp":
            self.radius = between("tangent", "poincare", self.mean, eps)
        elif metric == "poincare":
            on_sphere = self.mean > FLAT * self.mean.nan_to_num(0.0).max()
            self.radius = Radial(SPHERE * on_sphere.double(), torch.zeros_like(self.mean))
        else:
            self.radius = Radial(self.mean, torch.ones_like(self.mean))
        self.points = self.radius.length * self.direction

    def backward(self, dpoints: Tensor) -> Tensor:
        dmeans = pull_back(dpoints, self.mean, self.direction, self.radius)
        dtime = -(dmeans * self.direction).sum(1, keepdim=True) * self.mean
        return torch.cat([dtime, dmeans], 1) / self.time


def ancestry(classes: Tensor, tables: TreeTables) -> tuple[Tensor, Tensor]:
    """The nodes at or above these classes, root first, and which class is under which [nodes, classes]."""
    class_nodes = tables.class_nodes[classes]
    ordered = class_nodes.sort().values
    every = torch.arange(len(tables.ends), dtype=torch.int32, device=classes.device)
    nodes = every[torch.searchsorted(ordered, every) < torch.searchsorted(ordered, tables.ends)].long()
    return nodes, ((nodes[:, None] <= class_nodes) & (class_nodes < tables.ends[nodes, None])).double()


def prototypes(
    pooled: ClassSums, tables: TreeTables, placing: Placing, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    (classes,) = pooled.counts.nonzero(as_tuple=True)
    points = pooled.sums.new_zeros(len(tables.ends), pooled.sums.shape[1] - 1, dtype=dtype)
    counts = pooled.counts.new_zeros(len(tables.ends))
    if len(classes):
        nodes, below = ancestry(classes, tables)
        found = Prototypes(
            _sums_under(below, pooled.sums[pooled.slots[classes]]), placing.metric, placing.eps
        )
        points[nodes] = (found.points / placing.c**0.5).to(dtype)
        counts[nodes] = (below @ pooled.counts[classes].double()).long()
    return points, counts


def prototypes_backward(pooled: ClassSums, tables: TreeTables, placing: Placing, upstream: Tensor) -> Tensor:
    (classes,) = pooled.counts.nonzero(as_tuple=True)
    slots, dsums = pooled.slots[classes], torch.zeros_like(pooled.sums)
    if len(classes):
        nodes, below = ancestry(classes, tables)
        found = Prototypes(_sums_under(below, pooled.sums[slots]), placing.metric, placing.eps)
        dsums[slots] = _sums_under(below.T, found.backward(upstream[nodes].double() / placing.c**0.5))
    return dsums


def _sums_under(below: Tensor, rows: Tensor) -> Tensor:
    """below @ rows, but a NaN reaches only the nodes above it."""
    return below.to_sparse() @ rows
