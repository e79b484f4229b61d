"""The weight with which each pair of `poincare_distances` pulls, for a panel of columns."""

import triton.language as tl

from .formulas import poincare_distance
from .gaps import pair_stretches, store_weights, tile_side, unpacked
from .launch import kernel


@kernel
def distance_weights_kernel(
    x_facts,  # [N, FACTS]
    y_facts,  # [M, FACTS]
    kept_gaps,  # [N, M], or [M, N] if TRANSPOSED
    upstream,  # likewise
    upstream_stride: tl.int64,
    far,  # out [N, width], padded to whole tiles
    near,  # out, likewise
    totals,  # out
    width,
    panel_start: tl.int32,
    x_count: tl.int32,
    y_count: tl.int32,
    TRANSPOSED: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
):
    first_column = panel_start + tl.program_id(1) * TILE
    if first_column >= y_count:
        return
    x = tile_side(x_facts, tl.program_id(0) * ROWS, x_count, ROWS)
    y = tile_side(y_facts, first_column, y_count, TILE)
    live = x[1][:, None] & y[1]
    if TRANSPOSED:
        row, column, columns = y[0][None, :], x[0][:, None], x_count
    else:
        row, column, columns = x[0][:, None], y[0][None, :], y_count
    gaps = unpacked(tl.load(kept_gaps + row * columns + column, live, 0.0), x, y)
    slope = poincare_distance(tl.abs(gaps), pair_stretches(x, y))[1]
    weights = tl.load(upstream + row * upstream_stride + column, live, 0.0) * slope
    store_weights(tl.where(gaps == 0, 0.0, weights), gaps, x, y, far, near, totals, width, TILE)
