"""Class sums to the loss: node sums, prototypes, distances, Pearson's r; and the same way back."""

import math

import torch
from torch import Tensor

from ...tree.tables import TreeTables
from ..interface import EUCLIDEAN_RADIUS, FLAT, ClassSums, Objective
from .distances import gaps_backward, gaps_between, poincare, room_backward
from .prototypes import Prototypes, ancestry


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
    nodes = Prototypes(sums, metric, eps)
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


def correlate(
    pooled: ClassSums, tables: TreeTables, objective: Objective, dtype: torch.dtype, gradient: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    (classes,) = pooled.counts.nonzero(as_tuple=True)
    slots = pooled.slots[classes]
    terms, dsums = pooled.sums.new_zeros(2), torch.zeros_like(pooled.sums)
    if not pooled.sums[slots].isfinite().all():
        terms[:] = dsums[slots] = math.nan
    elif len(classes):
        nodes, below = ancestry(classes, tables)
        sums = below @ pooled.sums[slots]
        dnodes = torch.zeros_like(sums)

        paired = below @ pooled.counts[classes].double() >= objective.min_count
        if objective.leaf_only:
            paired &= torch.isin(nodes, tables.class_nodes[classes])
        targets = tables.distances(nodes[paired, None], nodes[paired])
        if (found := _cpcc(sums[paired], targets, objective.metric, objective.eps)) is not None:
            terms[0], dnodes[paired] = found[0], objective.cpcc_weight * found[1]

        root = Prototypes(
            sums[:1], "poincare_mean" if objective.metric == "poincare_mean" else "l2", objective.eps
        )
        terms[1] = root.radius.length[0, 0] / objective.c**0.5
        dnodes[:1] += root.backward(objective.center_weight / objective.c**0.5 * root.direction)
        dsums[slots] = below.T @ dnodes
    loss = objective.offset + objective.cpcc_weight * terms[0] + objective.center_weight * terms[1]
    return loss.to(dtype), terms, dsums if gradient else None
