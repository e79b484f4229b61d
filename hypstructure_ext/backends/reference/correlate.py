"""Class sums to the loss: node sums, prototypes, distances, Pearson's r; and the same way back."""

import math

import torch
from torch import Tensor

from ...tree.tables import TreeTables
from ..interface import EUCLIDEAN_RADIUS, FLAT, LEAST_ROOM, SPHERE, ClassSums, Objective
from .distances import gaps_backward, gaps_between, poincare, room_backward
from .radial import Radial, between, polar, pull_back


class _Prototypes:
    """Each node's prototype. It lies along the mean s/t of its sum (t, s), at a radius set by the metric."""

    def __init__(self, sums: Tensor, metric: str, eps: float) -> None:
        self.time = sums[:, :1]
        self.mean, self.direction = polar(sums[:, 1:] / self.time)
        if metric == "poincare_mean":  # the mean is the Einstein midpoint, in Klein coordinates
            self.radius = between("klein", "poincare", self.mean.clamp(max=1 - LEAST_ROOM), eps)
        elif metric == "poincare_exp":
            self.radius = between("tangent", "poincare", self.mean, eps)
        elif metric == "poincare":
            on_sphere = self.mean > FLAT * self.mean.max()
            self.radius = Radial(SPHERE * on_sphere.double(), torch.zeros_like(self.mean))
        else:
            self.radius = Radial(self.mean, torch.ones_like(self.mean))
        self.points = self.radius.length * self.direction

    def backward(self, dpoints: Tensor) -> Tensor:
        dmeans = pull_back(dpoints, self.mean, self.direction, self.radius)
        dtime = -(dmeans * self.direction).sum(1, keepdim=True) * self.mean
        return torch.cat([dtime, dmeans], 1) / self.time


def _pearson(distances: Tensor, targets: Tensor) -> tuple[Tensor, Tensor] | None:
    """The correlation over distinct pairs and its gradient by each pair's distance, if it is defined."""
    pairs = len(distances) * (len(distances) - 1)
    standardised = []
    for table in (targets, distances):
        mean = table.sum() / pairs
        deviations = (table - mean).fill_diagonal_(0.0)
        spread = (deviations.square().sum() / pairs).sqrt()
        if spread <= FLAT * mean:
            return None
        standardised.append(deviations / spread)
    t, d = standardised
    r = (t * d).sum() / pairs
    return r, (t - r * d) * (2 / (pairs * spread))


def _cpcc(sums: Tensor, targets: Tensor, metric: str, eps: float) -> tuple[Tensor, Tensor] | None:
    """The correlation over these nodes and its gradient by their sums, if it is defined."""
    if len(sums) < 3:
        return None
    nodes = _Prototypes(sums, metric, eps)
    order = 1 if metric == "l1" else 2
    unit = nodes.radius.length.max()
    if unit == 0:
        return None
    points = nodes.points / unit  # a correlation ignores scale, and the squares then stay in range
    gaps = gaps_between(points, points, order)
    if gaps.max() <= FLAT * points.norm(p=order, dim=1).max():
        return None
    curved = metric.startswith("poincare") and bool(unit > EUCLIDEAN_RADIUS)
    room = (1 - nodes.radius.length) * (1 + nodes.radius.length)
    distances, slopes = poincare(gaps, room / unit, room / unit) if curved else (gaps, 1.0)
    if (found := _pearson(distances, targets)) is None:
        return None
    r, ddistances = found
    dgaps = ddistances * slopes
    dpoints = gaps_backward(points, points, gaps, dgaps, order) / unit
    if curved:
        dpoints += room_backward(nodes.points, room, gaps, dgaps)
    return r, nodes.backward(dpoints)


def _ancestry(classes: Tensor, tables: TreeTables) -> tuple[Tensor, Tensor]:
    """The nodes at or above these classes, root first, and which class is under which [nodes, classes]."""
    class_nodes = tables.class_nodes[classes]
    ordered = class_nodes.sort().values
    every = torch.arange(len(tables.ends), dtype=torch.int32, device=classes.device)
    nodes = every[torch.searchsorted(ordered, every) < torch.searchsorted(ordered, tables.ends)].long()
    return nodes, ((nodes[:, None] <= class_nodes) & (class_nodes < tables.ends[nodes, None])).double()


def correlate(
    pooled: ClassSums, tables: TreeTables, objective: Objective, dtype: torch.dtype, gradient: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    (classes,) = pooled.counts.nonzero(as_tuple=True)
    slots = pooled.slots[classes]
    terms, dsums = pooled.sums.new_zeros(2), torch.zeros_like(pooled.sums)
    if not pooled.sums[slots].isfinite().all():
        terms[:] = dsums[slots] = math.nan
    elif len(classes):
        nodes, below = _ancestry(classes, tables)
        sums = below @ pooled.sums[slots]
        dnodes = torch.zeros_like(sums)

        paired = below @ pooled.counts[classes].double() >= objective.min_count
        if objective.leaf_only:
            paired &= torch.isin(nodes, tables.class_nodes[classes])
        targets = tables.distances(nodes[paired, None], nodes[paired])
        if (found := _cpcc(sums[paired], targets, objective.metric, objective.eps)) is not None:
            terms[0], dnodes[paired] = found[0], objective.cpcc_weight * found[1]

        root = _Prototypes(
            sums[:1], "poincare_mean" if objective.metric == "poincare_mean" else "l2", objective.eps
        )
        terms[1] = root.radius.length[0, 0] / objective.c**0.5
        dnodes[:1] += root.backward(objective.center_weight / objective.c**0.5 * root.direction)
        dsums[slots] = below.T @ dnodes
    loss = objective.offset + objective.cpcc_weight * terms[0] + objective.center_weight * terms[1]
    return loss.to(dtype), terms, dsums if gradient else None
