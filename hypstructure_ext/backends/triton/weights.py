"""The weight with which each pair of prototypes pulls, ∂loss/∂gap over the gap, for a panel of columns."""

import triton.language as tl

from . import records as at
from .formulas import poincare_distance
from .gaps import both, pair_stretches, signed_gaps, store_weights, tile_side, unpacked
from .launch import kernel
from .tree_distances import tree_distances


@kernel
def weights_kernel(
    rows,  # [P, DIM]
    facts,  # [P, FACTS]
    rounded,  # [P, DIM]
    transposed,  # [DIM, pitch]
    pitch,
    links,  # [P, LINKS]
    forks,  # see TreeTables
    shortcuts,
    node_count: tl.int32,
    counters,
    fit,  # [FIT]
    far,  # out [pitch, width]
    near,  # out [pitch, width]; with a single panel, it arrives holding the gaps
    totals,  # out
    width,
    panel_start: tl.int32,
    ZONES: tl.constexpr,
    DIM: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
):
    first_row, first_column = tl.program_id(0) * TILE, panel_start + tl.program_id(1) * TILE
    count = tl.load(counters + at.MOVING_POINTS)
    if (first_row >= count) | (first_column >= count):
        return
    x, y = tile_side(facts, first_row, count, TILE), tile_side(facts, first_column, count, TILE)
    if width == pitch:
        gaps = unpacked(tl.load(near + x[0][:, None] * pitch + y[0]), x, y)
        tl.debug_barrier()  # the weights will take the gaps' place
    else:
        x_nodes, y_nodes = both(x, y, at.NODES)
        wanted = (x_nodes > 0) & (y_nodes > 0) & (x[0][:, None] != y[0])
        gaps = signed_gaps(x, rows, rounded, y, rows, facts, transposed, pitch, wanted, DIM, DEPTH)

    t = tree_distances(x, y, links, forks, shortcuts, node_count, ZONES)
    gradient = tl.load(fit + at.BY_TREE) * (t - tl.load(fit + at.TREE_LEVEL))
    d, slope = poincare_distance(tl.abs(gaps), pair_stretches(x, y))
    gradient += tl.load(fit + at.BY_DISTANCE) * (d - tl.load(fit + at.LEVEL))
    ours, theirs = both(x, y, at.NODES)
    store_weights(gradient * slope * ours * theirs, gaps, x, y, far, near, totals, width, TILE)
