"""The two terms of the HypStructure loss."""

import functools
from typing import Any

import torch
from torch import Tensor

from . import _checks as checks
from ._autograd import choose_backend, run, wants_gradient
from ._distributed import group_name
from ._steps import Loss
from .backends import lacks_float64
from .backends.interface import METRICS
from .prototypes import ONE_CLASS
from .tree import LabelTree


def hyp_cpcc(
    z: Tensor,
    y: Tensor,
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
) -> Tensor:
    """The correlation of prototype distances with tree distances, over all pairs of nodes in the batch.

    Higher is better: train on `task - alpha * hyp_cpcc(z, y, tree)`.

    Args:
        z: [B, D] features, un-normalised, in float32, float64, bfloat16 or float16.
        y: [B] class indices, or [B, C] non-negative weights (mixup, multi-label).
        tree: the label hierarchy.
        metric: "poincare_mean" (Einstein midpoints), "poincare_exp", "poincare", "l2" or "l1".
        c: the curvature; a 0-d tensor gets its gradient.
        eps: rows are clipped to `1 - eps` of the ball's radius.
        leaf_only: pair only the classes that have rows of their own.
        min_count: leave out of the pairs any node with fewer rows under it.
        ignore_index: rows with this label count in nothing.
        group: a process group; every rank then gets the value of the global batch.
        backend: "cuda", "triton", "cpu" or "torch"; None takes the fastest that works.

    Returns:
        A float32 scalar (float64 for float64). It is 0 where the correlation is undefined, and NaN if a
        counted feature is not finite.
    """
    options = metric, c, eps, leaf_only, min_count, ignore_index, group, backend
    return weighted_loss(z, y, tree, options, (0.0, 1.0, 0.0))[0]


def hyp_center(
    z: Tensor,
    *,
    metric: str = "poincare_mean",
    c: float | Tensor = 1.0,
    eps: float = 4e-3,
    group: Any = None,
    backend: str | None = None,
) -> Tensor:
    """The Euclidean norm of the batch's Einstein midpoint (of its mean, for the other metrics).

    Lower is better. The arguments are those of `hyp_cpcc`.
    """
    checks.check_matrix("z", z)
    y = torch.zeros(z.shape[0], dtype=torch.int64, device=z.device)
    return weighted_loss(z, y, ONE_CLASS, (metric, c, eps, False, 1, -100, group, backend), (0.0, 0.0, 1.0))[
        0
    ]


def weighted_loss(
    z: Tensor,
    y: Tensor,
    tree: LabelTree,
    options: tuple[Any, ...],
    weights: tuple[float, float, float],
    running: Tensor | None = None,
    momentum: float = 0.0,
) -> tuple[Tensor, ...]:
    """The outputs of `Loss` for `weights` = (offset, of the cpcc, of the centre) and `hyp_cpcc`'s options."""
    checks.check_matrix("z", z)
    checks.check_tree(tree)
    y = checks.checked_labels(y, z, tree.num_classes)
    device = z.device
    if not (z.is_cpu or z.is_cuda) and lacks_float64(device):
        loss, *rest = weighted_loss(z.cpu(), y.cpu(), tree, options, weights, running, momentum)
        return loss.to(device), *rest
    step, c = loss_step(tree, device, options, weights, momentum, wants_gradient(z))
    return run(step, z, c, y, running)


def loss_step(
    tree: LabelTree,
    device: torch.device,
    options: tuple[Any, ...],
    weights: tuple[float, float, float],
    momentum: float = 0.0,
    gradient: bool = False,
) -> tuple[Loss, Tensor | None]:
    """The checked options as a step, and the curvature if it is a tensor."""
    metric, c, *rules, group, backend = options
    c_tensor = None
    if isinstance(c, Tensor):
        c, c_tensor = checks.checked_curvature(c, device)
        gradient = gradient or wants_gradient(c_tensor)
    fields = tree.key, tree.num_classes, group_name(group), metric, c, *rules, *weights, momentum, gradient
    if not torch.compiler.is_compiling():
        try:
            return _remembered_step(device, backend, *fields), c_tensor
        except TypeError:  # perhaps an unhashable option, which the checks will name
            pass
    return _checked_step(device, backend, *fields), c_tensor


def _checked_step(device: torch.device, backend: str | None, *fields: Any) -> Loss:
    step = Loss("", *fields)
    checks.check_choice("metric", step.metric, METRICS)
    checked = {
        "backend": choose_backend(backend, device, step.tree),
        "c": checks.checked_number("c", step.c, 0),
        "eps": checks.checked_number("eps", step.eps, 0, 1),
        "leaf_only": checks.checked_flag("leaf_only", step.leaf_only),
        "min_count": checks.checked_integer("min_count", step.min_count, 1),
        "ignore_index": checks.checked_integer("ignore_index", step.ignore_index),
    }
    values: list[Any] = [checked.get(name, value) for name, value in zip(Loss._fields, step, strict=True)]
    return Loss(*values)


_remembered_step = functools.lru_cache(typed=True)(_checked_step)
