"""The gaps between two sets of points as a table, and if asked their Poincaré distances."""

import triton.language as tl

from . import records as at
from .formulas import poincare_distance, root_curvature
from .gaps import packed, pair_stretches, signed_gaps, tile_side
from .launch import kernel


@kernel
def gap_table_kernel(
    x_rows,  # [N, DIM]
    x_facts,  # [N, FACTS]
    x_rounded,  # [N, DIM]
    y_rows,  # [M, DIM]
    y_facts,  # [M, FACTS]
    y_transposed,  # [DIM, pitch]
    pitch,
    table,  # out [N, width]
    width: tl.int32,
    panel_start: tl.int32,
    x_count: tl.int32,
    y_count: tl.int32,
    upper: tl.int32,  # x is y, so tiles under the diagonal are left out, or mirrored if the table is whole
    counters,  # overrides both counts; or None
    distances,  # out [N, width]; or None
    c: tl.float64,
    DIM: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
):
    if counters is not None:
        x_count = tl.load(counters + at.POINTS).to(tl.int32)
        y_count = x_count
    across = tl.cdiv(width, TILE)  # the grid is flat, since only its first axis may be long
    first_row, first_column = (
        tl.program_id(0) // across * TILE,
        panel_start + tl.program_id(0) % across * TILE,
    )
    if (first_row >= x_count) | (first_column >= y_count) | (upper != 0) & (first_row > first_column):
        return
    x, y = tile_side(x_facts, first_row, x_count, TILE), tile_side(y_facts, first_column, y_count, TILE)
    live = x[1][:, None] & y[1]
    gaps = signed_gaps(x, x_rows, x_rounded, y, y_rows, y_facts, y_transposed, pitch, live, DIM, DEPTH)
    cells = x[0][:, None] * width + (y[0] - panel_start)
    stored = packed(gaps, x, y).to(table.dtype.element_ty)
    tl.store(table + cells, stored, live)
    if distances is None:
        if (upper != 0) & (width == pitch) & (first_row < first_column):
            tl.store(table + y[0] * width + x[0][:, None], stored, live)
    else:
        lengths = poincare_distance(tl.abs(gaps), pair_stretches(x, y))[0]
        tl.store(distances + cells, lengths * (1 / root_curvature(c, None)), live)
