"""What a back end provides. Autograd, `torch.compile` and process groups are built on top, once.

    z, y ──pool──▶ class sums ──correlate──▶ loss, dsums ──unpool──▶ dz

Arguments arrive validated and on one device. Matrices have unit column stride; all else is contiguous.
Results are contiguous tensors. Nothing here records a graph.
"""

from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from ..tree.tables import TreeTables

METRICS = ("poincare_mean", "poincare_exp", "poincare", "l2", "l1")
# "tangent" is the tangent space at the origin; "hyperboloid" is the space part alone.
MODELS = ("euclidean", "tangent", "poincare", "klein", "hyperboloid")

COINCIDENT = 1e-10  # points this close, relative to their norms, are one point
FLAT = 1e-6  # a relative spread this small is float32 rounding
SPHERE = 1 - 1e-5  # the radius of the `poincare` metric's prototypes
EUCLIDEAN_RADIUS = 1e-20  # within it the ball is flat to the last bit
LEAST_ROOM = 1e-16  # the floor of 1 − ‖k‖² for a Klein midpoint, which only rounding goes under


class Labels(NamedTuple):
    y: Tensor  # [B] int64, or [B, C] float32 or float64 weights, each row's smallest not yet subtracted
    num_classes: int
    ignore_index: int


class Lift(NamedTuple):
    """How √c·z becomes a summable (time, space): (1, √c·z) from "euclidean", else on the hyperboloid."""

    source: str
    c: float | Tensor  # a tensor is 0-d and float64
    eps: float


class ClassSums(NamedTuple):
    sums: Tensor  # [K, 1 + D] float64, time first; rows that no class uses are zero
    counts: Tensor  # [C] int64: rows of z in each class
    slots: (
        Tensor  # [C] int32: each class's row of `sums`: its label if K = C, else its rank among those present
    )


class Objective(NamedTuple):
    """loss = offset + cpcc_weight·cpcc + center_weight·center."""

    metric: str
    c: float | Tensor
    eps: float
    leaf_only: bool
    min_count: int
    offset: float
    cpcc_weight: float
    center_weight: float


class Placing(NamedTuple):
    """Where a sum's prototype lies. The points are scaled back by 1/√c. The metric is never "l1"."""

    metric: str
    c: float
    eps: float


class Remap(NamedTuple):
    """A change of model. It scales each row; `eps` clips rows that come from "tangent"."""

    source: str
    target: str
    c: float
    eps: float


class Backend(Protocol):
    def pool(self, z: Tensor, labels: Labels, lift: Lift, dense: bool) -> ClassSums:
        """Sum the lifted rows by class, in at most `most_slots` rows. With `dense`, class k has row k."""

    def correlate(
        self, pooled: ClassSums, tables: TreeTables, objective: Objective, dtype: torch.dtype, gradient: bool
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """The loss (0-d, `dtype`), its terms ([2] float64: cpcc, center) and, if asked, ∂loss/∂sums.

        That gradient may be written over the sums.
        """

    def unpool(
        self,
        z: Tensor,
        labels: Labels,
        lift: Lift,
        slots: Tensor,
        dsums: Tensor,
        upstream: Tensor,
        radial: bool,
    ) -> tuple[Tensor, Tensor | None]:
        """dz, scaled by the 0-d `upstream` before it is rounded, and if asked each row's float64 ⟨dz, z⟩."""

    def prototypes(
        self, pooled: ClassSums, tables: TreeTables, placing: Placing, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Each node's prototype ([nodes, D], float32 or float64; 0 if absent) and its rows (int64)."""

    def prototypes_backward(
        self, pooled: ClassSums, tables: TreeTables, placing: Placing, upstream: Tensor
    ) -> Tensor:
        """dsums, from an `upstream` like the prototypes."""

    def remap(self, x: Tensor, change: Remap) -> Tensor:
        """The rows of x in another model. A row outside its model gives NaN."""

    def remap_backward(self, x: Tensor, change: Remap, upstream: Tensor) -> Tensor:
        """dx, from an `upstream` of x's shape and dtype."""

    def distances(self, x: Tensor, y: Tensor, c: float) -> tuple[Tensor, Tensor]:
        """[N, M] Poincaré distances in x's dtype (float32 or float64), and a like tensor for the backward."""

    def distances_backward(
        self, x: Tensor, y: Tensor, c: float, saved: Tensor, upstream: Tensor
    ) -> tuple[Tensor, Tensor]:
        """dx and dy."""


def most_slots(y: Tensor, num_classes: int, dense: bool) -> int:
    """How many classes a batch can hold, known without looking at its labels."""
    if dense or y.dim() == 2:
        return num_classes
    rows: Any = y.shape[0]
    smaller: Any = min if type(rows) is int else torch.sym_min  # which does not pin a dynamic batch size
    return smaller(rows, num_classes)
