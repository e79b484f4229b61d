"""Tiles of distances along the tree, between chains of nodes."""

import triton
import triton.language as tl

from . import records as at
from .gaps import both


@triton.jit
def _link(links, x, y, FIELD: tl.constexpr):
    ours = tl.load(links + x[0] * at.LINKS + FIELD, x[1], 0)
    return ours[:, None], tl.load(links + y[0] * at.LINKS + FIELD, y[1], 0)[None, :]


@triton.jit
def tree_distances(x, y, links, forks, shortcuts, node_count, ZONES: tl.constexpr):
    """The mean distance from a node of one chain to a node of another, as in `TreeTables.distances`."""
    x_node, y_node = _link(links, x, y, at.NODE)
    low, high = tl.minimum(x_node, y_node), tl.maximum(x_node, y_node)
    span = tl.maximum(high - low, 1)
    level = (span.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
    level -= ((span >> level) == 0).to(tl.int32)  # the conversion may have rounded up
    row = level * node_count + high + 1
    fork = tl.minimum(tl.load(forks + (row - span)), tl.load(forks + (row - (1 << level))))

    # Where one chain is above the other, each of its nodes is the fork of its own pairs.
    x_end, y_end = _link(links, x, y, at.END)
    x_depth, y_depth = both(x, y, at.DEPTH)
    nested = (x_node < y_end) & (y_node < x_end)
    distances = tl.where(nested, tl.abs(x_depth - y_depth), x_depth + y_depth - 2 * fork)
    if ZONES > 1:
        x_zone, y_zone = _link(links, x, y, at.ZONE)
        distances -= tl.load(shortcuts + (x_zone * ZONES + y_zone))
    return distances
