"""The weight with which each pair of prototypes pulls, ∂loss/∂gap over the gap, for a panel of columns."""

import triton.language as tl

from . import records as at
from .formulas import poincare_distance
from .gaps import both, load_gaps, pair_stretches, store_weights, tile_side
from .launch import kernel
from .tree_distances import tree_distances


@kernel
def weights_kernel(
    facts,  # [P, FACTS]
    links,  # [P, LINKS]
    forks,  # see TreeTables
    shortcuts,
    node_count: tl.int32,
    counters,
    fit,  # [FIT]
    far,  # out [P, width], padded to whole tiles
    near,  # [P, width]: the gaps, and then the near weights
    totals,  # out
    width,
    panel_start: tl.int32,
    ZONES: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
):
    first_row, first_column = tl.program_id(0) * ROWS, panel_start + tl.program_id(1) * TILE
    count = tl.load(counters + at.MOVING_POINTS)
    if (first_row >= count) | (first_column >= count):
        return
    x, y = tile_side(facts, first_row, count, ROWS), tile_side(facts, first_column, count, TILE)
    gaps = load_gaps(near, width, panel_start, x, y)
    tl.debug_barrier()  # the weights will take the gaps' place

    t = tree_distances(x, y, links, forks, shortcuts, node_count, ZONES)
    gradient = tl.load(fit + at.BY_TREE) * (t - tl.load(fit + at.TREE_LEVEL))
    d, slope = poincare_distance(tl.abs(gaps), pair_stretches(x, y))
    gradient += tl.load(fit + at.BY_DISTANCE) * (d - tl.load(fit + at.LEVEL))
    ours, theirs = both(x, y, at.NODES)
    store_weights(gradient * slope * ours * theirs, gaps, x, y, far, near, totals, width, TILE)
