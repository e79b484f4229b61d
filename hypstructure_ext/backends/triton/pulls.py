"""The gradient by each point x from a panel of weights: Σ_y weight·(x − y), and the part through its q.

A relative fall in q = 1 − radius² acts as half that rise in each gap, which gives (Σ weight·gap²)·x/q.
Panels are columns of the table of pairs, so each one keeps the whole GPU busy, and they add up in order.
"""

import triton.language as tl

from . import records as at
from .blocks import NONE, load_rows, pop, queues, store_rows
from .gaps import differences, row_totals, tile_side
from .launch import kernel, loop

_SPAN = tl.constexpr(256)  # terms that are added in the product's dtype before they move to float64


@kernel
def pulls_kernel(
    x_rows,  # [N, DIM]
    x_facts,  # [N, FACTS]
    x_rounded,  # [N, DIM]
    y_rows,  # the same for M points
    y_facts,
    y_rounded,
    far,  # [N, width], padded to whole tiles
    near,
    totals,
    width,
    panel_start: tl.int32,
    x_count: tl.int32,
    y_count: tl.int32,
    counters,  # overrides both counts; or None
    dx,  # out [N, DIM] float64; panels after the first add to it
    alongs,  # out [N, programs along DIM]: parts of ⟨dx, direction⟩; or None
    DIM: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    if counters is not None:
        x_count = tl.load(counters + at.MOVING_POINTS).to(tl.int32)
        y_count = x_count
    if (tl.program_id(0) * TILE >= x_count) | (panel_start >= y_count):
        return
    x = tile_side(x_facts, tl.program_id(0) * TILE, x_count, TILE)
    point, live, own = x
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    tiles = tl.cdiv(tl.minimum(y_count - panel_start, width), TILE)

    total = tl.full((TILE, COLUMNS), 0, tl.float64)
    for span in loop(tl.cdiv(tiles * TILE, _SPAN)):
        part = tl.full((TILE, COLUMNS), 0, far.dtype.element_ty)
        for step in range(0, _SPAN, DEPTH):
            k = span * _SPAN + step + tl.arange(0, DEPTH)
            others, written = (panel_start + k).to(tl.int64)[:, None], k < tiles * TILE
            weights = tl.load(far + point[:, None] * width + k, live[:, None] & written, 0.0)
            present = written[:, None] & (others < y_count) & (columns < DIM)
            partners = tl.load(y_rounded + others * DIM + columns, present, 0.0)
            part = tl.dot(weights, partners, part, input_precision="ieee", out_dtype=part.dtype)
        total -= part.to(tl.float64)

    pull = tl.full((TILE,), 0, tl.float64)
    strain = pull
    for tile in loop(tiles):
        share = row_totals(totals, point, tile, width, TILE)
        pull += tl.load(share + at.PULL, live, 0.0)
        strain += tl.load(share + at.STRAIN, live, 0.0)
        has_near = tl.load(share + at.NEAR_PAIRS, live, 0.0) > 0
        if tl.max(has_near.to(tl.int32)) > 0:
            cells, ours = tile * TILE + tl.arange(0, TILE), near + point * width
            waiting, longest = queues(
                tl.load(ours[:, None] + cells, has_near[:, None], 0.0) != 0, cells[None, :]
            )
            for _ in loop(longest):
                cell, waiting = pop(waiting)
                found = cell != NONE
                partner = tl.where(found, panel_start + cell, NONE)
                theirs = tl.load(y_facts + partner.to(tl.int64) * at.FACTS + at.INVERSE_SIZE, found, 0.0)
                inverse_size = tl.minimum(tl.load(own + at.INVERSE_SIZE, found, 0.0), theirs)
                weight = tl.load(ours + cell, found, 0.0) * inverse_size
                total += weight[:, None] * differences(x_rows, x, y_rows, y_facts, partner, columns, DIM)

    row = load_rows(x_rows + point * DIM, live, columns, DIM)
    total += pull[:, None] * load_rows(x_rounded + point * DIM, live, columns, DIM)
    total += (strain * tl.load(own + at.BEND, live, 0.0))[:, None] * row
    total += load_rows(dx + point * DIM, live & (panel_start > 0), columns, DIM)
    tl.debug_barrier()  # every thread has read the earlier panels' sum
    store_rows(dx + point * DIM, live, columns, total, DIM)
    if alongs is not None:
        direction = row * tl.load(own + at.INVERSE_NORM, live, 0.0)[:, None]
        tl.store(alongs + point * tl.num_programs(1) + tl.program_id(1), tl.sum(total * direction, 1), live)
