"""From the classes in a batch to the points that stand for its nodes. One program scans the tree.

Nodes with the same rows under them and the same zone form a chain, and share a prototype. Among the nodes
that are in pairs, in depth-first order, a chain is a run, so a running count of tops numbers the points.
The root is always point 0, for the centre term.
"""

import triton
import triton.language as tl

from . import records as at
from .launch import kernel, loop


@triton.jit
def _count_classes(counts, slots, node_classes, before, members, slot_nodes, node_count, BLOCK: tl.constexpr):
    """Prefix sums of rows and of classes over the nodes: a subtree's share is a difference of two."""
    rows_so_far, classes_so_far = tl.full((), 0, tl.int64), 0
    for first in loop(0, node_count + 1, BLOCK):
        nodes = first + tl.arange(0, BLOCK)
        label = tl.load(node_classes + nodes, nodes < node_count, -1)
        rows = tl.load(counts + label, label >= 0, 0)
        present = (rows > 0).to(tl.int32)
        place = classes_so_far + tl.cumsum(present, 0) - present
        tl.store(before + 2 * nodes, rows_so_far + tl.cumsum(rows, 0) - rows, nodes <= node_count)
        tl.store(before + 2 * nodes + 1, place, nodes <= node_count)
        slot = tl.load(slots + label, rows > 0, 0)
        tl.store(members + place, slot, rows > 0)
        tl.store(slot_nodes + slot, nodes, rows > 0)
        rows_so_far += tl.sum(rows)
        classes_so_far += tl.sum(present)


@triton.jit
def rows_between(before, start, end, live):
    return tl.load(before + 2 * end, live, 0) - tl.load(before + 2 * start, live, 0)


@triton.jit
def _describe_chains(links, facts, chain_depths, points, paired, BLOCK: tl.constexpr):
    """The moments of each chain's depths, taken from its top so that they do not cancel."""
    for first in loop(0, points, BLOCK):
        point = first + tl.arange(0, BLOCK)
        live = point < points
        rank = tl.load(links + point * at.LINKS + at.RANK, live, paired)
        length = tl.load(links + (point + 1) * at.LINKS + at.RANK, point + 1 < points, paired) - rank
        top = tl.load(chain_depths + rank, length > 0, 0.0)
        total = tl.full((BLOCK,), 0, tl.float64)
        squares, apart = total, total
        for step in loop(1, tl.max(length)):
            drop = tl.where(step < length, tl.load(chain_depths + rank + step, step < length, 0.0) - top, 0.0)
            total += drop
            squares += drop * drop
            apart += (2 * step + 1 - length) * drop  # it is below `step` nodes and above the others
        nodes = tl.maximum(length, 1).to(tl.float64)
        others = tl.maximum(length - 1, 1).to(tl.float64)
        mean, inner = total / nodes, 2 * apart / (nodes * others)
        variance = squares / nodes - mean * mean
        own = facts + point * at.FACTS
        tl.store(own + at.NODES, length, live)
        tl.store(own + at.DEPTH, top + mean, live)
        tl.store(own + at.VARIANCE, variance, live)
        tl.store(own + at.INNER, inner, live)
        tl.store(own + at.INNER_VARIANCE, 2 * nodes * variance / others - inner * inner, live)


@kernel
def chains_kernel(
    counts,  # [C]
    slots,  # [C]
    parents,  # [N], and the next four: see TreeTables
    ends,
    node_classes,
    depths,
    zones,
    before,  # out [N + 1, 2]: the rows and the classes at earlier nodes
    chain_depths,  # scratch [N]
    members,  # out [K]: the slots in use, in depth-first order
    slot_nodes,  # out [K]: each slot's node, or −1
    node_points,  # out [N]: the point whose top this node is, or −1
    links,  # out [P, LINKS]
    facts,  # out [P, FACTS]
    counters,  # out [COUNTERS]
    node_count: tl.int32,
    slot_count: tl.int32,
    every_node: tl.int32,  # is a point of its own, even with no rows
    leaf_only: tl.int32,
    min_count: tl.int64,
    BLOCK: tl.constexpr,
):
    for first in loop(0, slot_count, BLOCK):
        slot = first + tl.arange(0, BLOCK)
        tl.store(slot_nodes + slot, -1, slot < slot_count)
    tl.debug_barrier()
    _count_classes(counts, slots, node_classes, before, members, slot_nodes, node_count, BLOCK)
    tl.debug_barrier()

    points, paired = 0, 0
    for first in loop(0, node_count, BLOCK):
        nodes = first + tl.arange(0, BLOCK)
        live = nodes < node_count
        end, zone = tl.load(ends + nodes, live, 0), tl.load(zones + nodes, live, 0)
        rows = rows_between(before, nodes, end, live)
        own_rows = rows_between(before, nodes, nodes + 1, live)
        in_pairs = (rows > 0) & (rows >= min_count) & ((own_rows > 0) | (leaf_only == 0))
        may_follow = in_pairs & (nodes > 0) & (leaf_only == 0)
        parent = tl.load(parents + nodes, may_follow, 0)
        same_rows = rows == rows_between(before, parent, tl.load(ends + parent), may_follow)
        follows = may_follow & same_rows & (zone == tl.load(zones + parent))
        top = (nodes == 0) | live & (every_node != 0) | in_pairs & ~follows

        rank = paired + tl.cumsum(in_pairs.to(tl.int32), 0) - in_pairs.to(tl.int32)
        point = points + tl.cumsum(top.to(tl.int32), 0) - 1
        tl.store(chain_depths + rank, tl.load(depths + nodes, in_pairs, 0.0), in_pairs)
        tl.store(node_points + nodes, tl.where(top, point, -1), live)
        own = links + point * at.LINKS
        tl.store(own + at.NODE, nodes, top)
        tl.store(own + at.END, end, top)
        tl.store(own + at.ZONE, zone, top)
        tl.store(own + at.FIRST_MEMBER, tl.load(before + 2 * nodes + 1, top, 0), top)
        tl.store(own + at.LAST_MEMBER, tl.load(before + 2 * end + 1, top, 0), top)
        tl.store(own + at.RANK, rank, top)
        tl.store(own + at.COLUMNS_DONE, 0, top)
        points += tl.sum(top.to(tl.int32))
        paired += tl.sum(in_pairs.to(tl.int32))
    tl.debug_barrier()

    _describe_chains(links, facts, chain_depths, points, paired, BLOCK)
    tl.store(counters + at.POINTS, points)
    tl.store(counters + at.LARGEST_MEAN, 0)
    tl.store(counters + at.TILES_DONE, 0)
