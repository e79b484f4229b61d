"""The prototype of every node of a tree, for plots and for losses of one's own."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import _checks as checks
from ._autograd import choose_backend, run
from ._steps import Pool, SumUp, lift_source, result_dtype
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
    dense = not z.is_cpu or torch.compiler.is_compiling()  # else work follows the batch, not the tree
    backend = choose_backend(backend, z.device, tree.key)
    pool = Pool(backend, tree.num_classes, ignore_index, lift_source(metric), c, eps, dense)
    scale = c**0.5 if c_tensor is None else c_tensor.sqrt()
    sums, counts, _ = run(pool, z if c_tensor is None else scale * z.double(), y)
    sums, counts, nodes = run(SumUp(tree.key, tree.num_nodes, dense), sums, counts)
    time, space = sums.split([1, z.shape[1]], 1)
    points = space * time.masked_fill(time == 0, 1.0).reciprocal()
    if metric == "poincare_mean":
        points = convert(points, "klein", "poincare", backend=backend)
    elif metric == "poincare_exp":
        points = expmap0(points, eps=eps, backend=backend)
    elif metric == "poincare" and len(points):
        norms = points.norm(dim=1, keepdim=True)
        points = points * (SPHERE / norms.where(norms > FLAT * norms.max(), torch.inf))
    points = points.to(dtype) / scale
    if len(points) < tree.num_nodes:
        points = points.new_zeros(tree.num_nodes, z.shape[1]).index_copy_(0, nodes, points)
    return Prototypes(points.to(home), counts.to(home))
