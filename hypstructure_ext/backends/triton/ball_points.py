"""Rows of the Poincaré ball as points of the unit ball, centred on the mean of a few of them."""

import triton.language as tl

from . import records as at
from .blocks import load_rows, row_norms
from .formulas import room_at, root_curvature
from .gaps import store_centred, store_point
from .launch import kernel

_SAMPLE = tl.constexpr(8)


@kernel
def ball_points_kernel(
    rows,  # [N, DIM]
    facts,  # out [N, FACTS]
    rounded,  # out [N, DIM]
    transposed,  # out [DIM, pitch]
    pitch,
    count: tl.int32,
    sample,  # [M, DIM]: its first rows give the centre
    sample_count: tl.int32,
    c: tl.float64,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    point = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live, chosen = point < count, tl.arange(0, _SAMPLE)
    scale = root_curvature(c, None)
    centred = tl.full((ROWS,), 0, tl.float64)
    for start in range(0, DIM, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        few = scale * load_rows(sample + chosen * DIM, chosen < sample_count, columns, DIM)
        few = tl.where(tl.abs(few) < 1, few, 0.0)  # a bad row must not spoil the others
        centre = tl.sum(few, 0) / tl.minimum(sample_count, _SAMPLE).to(tl.float64)
        x = scale * load_rows(rows + point * DIM, live, columns, DIM)
        centred += store_centred(rounded, transposed, pitch, point, live, columns, x - centre, DIM)
    radius = scale * row_norms(rows + point * DIM, live, DIM, COLUMNS)
    stretch = 1 / room_at(radius)
    store_point(facts + point * at.FACTS, live, scale, radius, centred, stretch, stretch * scale)
