"""The prototype of every node of a tree, for plots and for losses of one's own."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from . import _checks as checks
from ._autograd import choose_backend, run
from ._steps import Pool, lift_source, result_dtype
from .backends import lacks_float64
from .backends.interface import FLAT, METRICS, SPHERE
from .geometry import convert, expmap0
from .tree import LabelTree

LEAST_EPS = 1e-7  # nearer the boundary, a Klein point rounds onto it


class Prototypes(NamedTuple):
    points: Tensor  # [num_nodes, D], in the tree's node order; the origin where the count is 0
    counts: Tensor  # [num_nodes]: the rows under each node


def prototypes(
    z: Tensor,
    y: Tensor,
    tree: LabelTree,
    *,
    metric: str = "poincare_mean",
    c: float | Tensor = 1.0,
    eps: float = 4e-3,
    ignore_index: int = -100,
    backend: str | None = None,
) -> Prototypes:
    """The points whose distances `hyp_cpcc` correlates, differentiable in z and c.

    The arguments are those of `hyp_cpcc`. `points[tree.class_nodes]` are the classes' prototypes, and
    `points[0]` is the root's. They are float32 (float64 for float64).
    """
    checks.check_matrix("z", z)
    checks.check_tree(tree)
    checks.check_choice("metric", metric, METRICS)
    y = checks.checked_labels(y, z, tree.num_classes)
    eps = max(checks.checked_number("eps", eps, 0, 1), LEAST_EPS)
    ignore_index = checks.checked_integer("ignore_index", ignore_index)
    home, dtype = z.device, result_dtype(z)
    if lacks_float64(home):
        z, y = z.cpu(), y.cpu()
    c, c_tensor = checks.checked_curvature(c, z.device)
    pool = Pool(
        choose_backend(backend, z.device), tree.num_classes, ignore_index, lift_source(metric), c, eps
    )
    scale = c**0.5 if c_tensor is None else c_tensor.sqrt()
    sums, counts, _ = run(pool, z if c_tensor is None else scale * z.double(), y)
    sums, counts = _sum_up(sums, tree), _sum_up(counts, tree)
    points = sums[:, 1:] / sums[:, :1].where(counts[:, None] > 0, 1.0)
    if metric == "poincare_mean":
        points = convert(points, "klein", "poincare", backend=backend)
    elif metric == "poincare_exp":
        points = expmap0(points, eps=eps, backend=backend)
    elif metric == "poincare":
        norms = points.norm(dim=1, keepdim=True)
        points = points * (SPHERE / norms.where(norms > FLAT * norms.max(), torch.inf))
    return Prototypes((points / scale).to(dtype).to(home), counts.to(home))


def _sum_up(per_class: Tensor, tree: LabelTree) -> Tensor:
    """Each node's total over the classes at or under it, a level at a time from the deepest."""
    tables = tree.tables(per_class.device)
    totals = per_class.new_zeros(tree.num_nodes, *per_class.shape[1:]).index_add_(
        0, tables.class_nodes, per_class
    )
    levels = np.asarray(tree.levels)
    deepest_first = torch.from_numpy(np.argsort(-levels, kind="stable")).to(
        per_class.device, non_blocking=True
    )
    for nodes in deepest_first.split(np.bincount(levels)[::-1].tolist())[:-1]:
        totals.index_add_(0, tables.parents[nodes], totals.index_select(0, nodes))
    return totals
