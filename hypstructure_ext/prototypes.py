"""The prototype of every node of a tree, for plots and for losses of one's own."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import _checks as checks
from ._autograd import choose_backend, run
from ._steps import Place, Pool, lift_source, result_dtype
from .backends import lacks_float64
from .backends.interface import METRICS
from .tree import LabelTree

ONE_CLASS = LabelTree.from_edges([("root", "all")], ["all"])  # for what is asked of a batch as a whole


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
    options = (
        checks.checked_number("eps", eps, 0, 1),
        checks.checked_integer("ignore_index", ignore_index),
        backend,
    )
    home, dtype = z.device, result_dtype(z)
    if lacks_float64(home):
        z, y = z.cpu(), y.cpu()
    c, c_tensor = checks.checked_curvature(c, z.device)
    if c_tensor is not None:
        z = c_tensor.sqrt() * z.double()
    points, counts = place_nodes(
        z, y, tree, lift_source(metric), "l2" if metric == "l1" else metric, c, *options
    )
    if c_tensor is not None:
        points = (points / c_tensor.sqrt()).to(dtype)
    return Prototypes(points.to(home), counts.to(home))


def place_nodes(
    z: Tensor,
    y: Tensor,
    tree: LabelTree,
    source: str,
    metric: str,
    c: float,
    eps: float,
    ignore_index: int,
    backend: str | None,
) -> tuple[Tensor, ...]:
    """Each node's prototype and count, from checked rows in the model `source`."""
    backend = choose_backend(backend, z.device, tree.key)
    dense = torch.compiler.is_compiling()  # a graph needs one shape
    pooled = run(Pool(backend, tree.num_classes, ignore_index, source, c, eps, dense), z, y)
    return run(Place(backend, tree.key, tree.num_nodes, metric, c, eps, z.dtype == torch.float64), *pooled)
