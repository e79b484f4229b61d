"""The gradient by each class's sum: that of every point above it, taken back from prototype to sum."""

import triton
import triton.language as tl

from . import records as at
from .blocks import load_rows, store_rows
from .formulas import gain_of, pull_back
from .launch import kernel


@triton.jit
def store_slopes(own, live, mean, radius, slope, per_sum):
    """What `descend_kernel` needs of points whose size is radius·per_sum·t."""
    tl.store(own + at.GAIN, gain_of(mean, radius, slope) * per_sum, live)
    tl.store(own + at.SLOPE, slope * per_sum, live)


@kernel
def descend_kernel(
    rows,  # [P, DIM]
    facts,  # [P, FACTS]
    dpoints,  # [P, DIM]
    alongs,  # [P, PARTS]
    counters,
    fit,  # [FIT]; or None where there is no loss
    parents,  # [N]
    node_points,  # [N]
    slot_nodes,  # [K]
    dsums,  # out [K, 1 + DIM]
    slot_count: tl.int32,
    PARTS: tl.constexpr,
    PADDED_PARTS: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    slot = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    live = slot < slot_count
    node = tl.load(slot_nodes + slot, live, -1)

    if fit is None:
        dspace, dtime = tl.full((ROWS, COLUMNS), 0, tl.float64), tl.full((ROWS,), 0, tl.float64)
    else:  # the centre term only draws the root's mean inwards
        inwards = tl.load(fit + at.BY_ROOT_MEAN) / tl.load(facts + at.TIME)
        root = tl.load(rows + columns, columns < DIM, 0.0) * tl.load(facts + at.INVERSE_NORM)
        dspace = tl.where(node[:, None] >= 0, inwards * root[None, :], 0.0)
        dtime = tl.where(node >= 0, -inwards * tl.load(facts + at.MEAN), 0.0)
        node = tl.where(tl.load(counters + at.MOVING_POINTS) > 0, node, -1)

    parts = tl.arange(0, PADDED_PARTS)
    while tl.max(node) >= 0:
        point = tl.load(node_points + node, node >= 0, -1).to(tl.int64)
        node = tl.load(parents + node, node >= 0, -1)
        found, own = point >= 0, facts + point * at.FACTS
        along = tl.sum(
            tl.load(alongs + point[:, None] * PARTS + parts, found[:, None] & (parts < PARTS), 0.0), 1
        )
        radial = along * tl.load(own + at.SLOPE, found, 0.0)
        direction = load_rows(rows + point * DIM, found, columns, DIM)
        direction *= tl.load(own + at.INVERSE_NORM, found, 0.0)[:, None]
        upstream = load_rows(dpoints + point * DIM, found, columns, DIM)
        dspace += pull_back(upstream, direction, along, tl.load(own + at.GAIN, found, 0.0), radial)
        dtime -= radial * tl.load(own + at.MEAN, found, 0.0)

    out = dsums + slot * (1 + DIM)
    store_rows(out + 1, live, columns, dspace, DIM)
    tl.store(out, dtime, live & (tl.program_id(1) == 0))
