"""Every node's prototype, and the gradient by the class sums. Here point p is node p."""

import torch
import triton.language as tl
from torch import Tensor

from ...tree.tables import TreeTables
from ..interface import ClassSums, Placing
from . import records as at
from .blocks import load_rows, row_alongs, store_rows
from .chains import rows_between
from .descend import store_slopes
from .formulas import clip_length, gain_of, prototype_radius, reciprocal, root_curvature
from .launch import ceil_div, kernel, launch, row_tile
from .subtree_sums import SubtreeSums


@kernel
def prototypes_kernel(
    rows,  # [N, DIM]
    facts,  # [N, FACTS]; out GAIN and SLOPE in the backward pass
    links,  # [N, LINKS]
    counters,
    before,  # [N + 1, 2]
    points,  # [N, DIM]: out the prototypes, or in their gradient
    counts,  # out [N]; or None in the backward pass
    alongs,  # out [N]: ⟨gradient, direction⟩; or None in the forward pass
    c: tl.float64,
    clip: tl.float64,
    METRIC: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    node = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live, own = node < tl.load(counters + at.POINTS), facts + node * at.FACTS
    present = tl.load(own + at.NODES, live, 0.0) > 0
    largest = tl.load(counters + at.LARGEST_MEAN).to(tl.float64, bitcast=True)
    mean = tl.load(own + at.MEAN, present, 0.0)
    radius, slope = prototype_radius(mean, largest, clip, METRIC)
    per_sum = reciprocal(tl.load(own + at.TIME, present, 0.0)) / root_curvature(c, None)
    sums, starts = rows + node * DIM, points + node * DIM
    if alongs is None:
        end = tl.load(links + node * at.LINKS + at.END, live, 0)
        tl.store(counts + node, rows_between(before, node, end, live), live)
        scale = (gain_of(mean, radius, slope) * per_sum)[:, None]
        for first in range(0, DIM, COLUMNS):
            columns = first + tl.arange(0, COLUMNS)
            store_rows(starts, live, columns, scale * load_rows(sums, present, columns, DIM), DIM)
    else:
        store_slopes(own, present, mean, radius, slope, per_sum)
        inverse_norm = tl.load(own + at.INVERSE_NORM, present, 0.0)[:, None]
        tl.store(alongs + node, row_alongs(starts, sums, inverse_norm, present, DIM, COLUMNS), present)


def _run(
    sums: SubtreeSums, placing: Placing, points: Tensor, counts: Tensor | None, alongs: Tensor | None
) -> None:
    rows, columns, _ = row_tile(sums.dim)
    launch(
        prototypes_kernel,
        (ceil_div(sums.nodes, rows),),
        *(sums.rows, sums.facts, sums.links, sums.counters, sums.before, points, counts, alongs),
        *(placing.c, clip_length(placing.eps), placing.metric, sums.dim, rows, columns),
    )


def prototypes(
    pooled: ClassSums, tables: TreeTables, placing: Placing, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    sums = SubtreeSums(pooled, tables)
    points, counts = torch.empty_like(sums.rows, dtype=dtype), pooled.counts.new_empty(sums.nodes)
    _run(sums, placing, points, counts, None)
    return points, counts


def prototypes_backward(pooled: ClassSums, tables: TreeTables, placing: Placing, upstream: Tensor) -> Tensor:
    sums, upstream = SubtreeSums(pooled, tables), upstream.contiguous()
    alongs = sums.rows.new_empty(sums.nodes, 1)
    _run(sums, placing, upstream, None, alongs)
    return sums.descend(upstream, alongs)
