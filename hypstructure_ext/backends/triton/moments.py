"""Pearson's moments of each tile of pairs on and above the diagonal. The last program writes the loss.

Tiles take moments about their own means, and these merge by Chan's formula in index order: nothing
cancels, and the bits do not depend on which program ran when.
"""

import triton
import triton.language as tl

from . import records as at
from .blocks import arrives_last
from .formulas import center_radius, pearson, poincare_distance, reciprocal, root_curvature
from .gaps import both, load_gaps, packed, pair_stretches, signed_gaps, tile_side
from .launch import kernel, loop
from .tree_distances import tree_distances

_MERGED = tl.constexpr(512)  # tiles in a step


@triton.jit
def _store_moments(own, x, y, t, d, mirrored):
    """Over ordered pairs of nodes. A point's pair with itself stands for the pairs inside its chain."""
    same = x[0][:, None] == y[0]
    x_nodes, y_nodes = both(x, y, at.NODES)
    pairs = x_nodes * (y_nodes - same.to(tl.float64)) * (1 + mirrored.to(tl.float64))
    t = tl.where(same, tl.load(x[2] + at.INNER, x[1], 0.0)[:, None], t)
    total = tl.sum(pairs)
    share = reciprocal(total)
    tree_mean, mean = tl.sum(pairs * t) * share, tl.sum(pairs * d) * share
    t, d = t - tree_mean, d - mean
    tl.store(own + at.PAIRS, total)
    tl.store(own + at.TREE_MEAN, tree_mean)
    tl.store(own + at.DISTANCE_MEAN, mean)
    tl.store(own + at.DISTANCE_SQUARES, tl.sum(pairs * d * d))
    tl.store(own + at.PRODUCTS, tl.sum(pairs * d * t))
    x_variance, y_variance = both(x, y, at.VARIANCE)
    variance = tl.where(same, tl.load(x[2] + at.INNER_VARIANCE, x[1], 0.0)[:, None], x_variance + y_variance)
    tl.store(own + at.TREE_SQUARES, tl.sum(pairs * (t * t + variance)))


@triton.jit
def _merged(moments, tiles):
    """The arguments of `pearson`."""
    zero = tl.full((_MERGED,), 0, tl.float64)
    pairs, tree_total, total, widest = zero, zero, zero, zero
    for first in loop(0, tiles, _MERGED):
        tile = first + tl.arange(0, _MERGED)
        own, live = moments + tile.to(tl.int64) * at.MOMENTS, tile < tiles
        weight = tl.load(own + at.PAIRS, live, 0.0)
        pairs += weight
        tree_total += weight * tl.load(own + at.TREE_MEAN, live, 0.0)
        total += weight * tl.load(own + at.DISTANCE_MEAN, live, 0.0)
        widest = tl.maximum(widest, tl.load(own + at.WIDEST, live, 0.0))
    all_pairs = tl.sum(pairs)
    tree_mean, mean = tl.sum(tree_total) / all_pairs, tl.sum(total) / all_pairs

    tree_squares, squares, products = zero, zero, zero
    for first in loop(0, tiles, _MERGED):
        tile = first + tl.arange(0, _MERGED)
        own, live = moments + tile.to(tl.int64) * at.MOMENTS, tile < tiles
        weight = tl.load(own + at.PAIRS, live, 0.0)
        t = tl.load(own + at.TREE_MEAN, live, 0.0) - tree_mean
        d = tl.load(own + at.DISTANCE_MEAN, live, 0.0) - mean
        tree_squares += tl.load(own + at.TREE_SQUARES, live, 0.0) + weight * t * t
        squares += tl.load(own + at.DISTANCE_SQUARES, live, 0.0) + weight * d * d
        products += tl.load(own + at.PRODUCTS, live, 0.0) + weight * t * d
    return all_pairs, tree_mean, mean, tl.sum(tree_squares), tl.sum(squares), tl.sum(products), tl.max(widest)


@kernel
def moments_kernel(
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
    fit,  # out [FIT]
    table,  # [pitch, width]: a panel of gaps; if FUSED, they are computed here and left in it
    width,
    panel_start: tl.int32,
    moments,  # scratch [tiles, MOMENTS]
    loss,  # out []
    terms,  # out [2]
    offset: tl.float64,
    cpcc_weight: tl.float64,
    center_weight: tl.float64,
    c: tl.float64,
    c_tensor,
    FUSED: tl.constexpr,
    METRIC: tl.constexpr,
    ZONES: tl.constexpr,
    DIM: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
):
    i, j = tl.program_id(0), panel_start // TILE + tl.program_id(1)
    count = tl.load(counters + at.POINTS).to(tl.int32)
    if (i > j) | (j * TILE >= count):
        return
    x, y = tile_side(facts, i * TILE, count, TILE), tile_side(facts, j * TILE, count, TILE)
    x_nodes, y_nodes = both(x, y, at.NODES)
    wanted = (x_nodes > 0) & (y_nodes > 0) & (x[0][:, None] != y[0])
    if FUSED:
        gaps = signed_gaps(x, rows, rounded, y, rows, facts, transposed, pitch, wanted, DIM, DEPTH)
        stored = packed(gaps, x, y)
        tl.store(table + x[0][:, None] * width + y[0], stored)
        if i != j:
            tl.store(table + y[0] * width + x[0][:, None], stored)
    else:
        gaps = tl.where(wanted, load_gaps(table, width, panel_start, x, y), 0.0)
    own = moments + (j.to(tl.int64) * (j + 1) // 2 + i) * at.MOMENTS
    tl.store(own + at.WIDEST, tl.max(tl.abs(gaps)))
    distances = poincare_distance(tl.abs(gaps), pair_stretches(x, y))[0]
    _store_moments(
        own, x, y, tree_distances(x, y, links, forks, shortcuts, node_count, ZONES), distances, i != j
    )

    side = tl.cdiv(count, TILE)
    if arrives_last(counters + at.TILES_DONE, side * (side + 1) // 2):
        pairs, tree_mean, mean, tree_squares, squares, products, widest = _merged(
            moments, side * (side + 1) // 2
        )
        defined, cpcc, a, b = pearson(pairs, tree_mean, mean, tree_squares, squares, products, widest)
        root_c = root_curvature(c, c_tensor)
        radius, slope = center_radius(tl.load(facts + at.MEAN), METRIC)
        center = radius / root_c
        cpcc += 0 * center  # any feature that is not finite has reached the root
        alpha, beta = tl.full((), cpcc_weight, tl.float64), tl.full((), center_weight, tl.float64)
        tl.store(loss, tl.full((), offset, tl.float64) + alpha * cpcc + beta * center)
        tl.store(terms, cpcc)
        tl.store(terms + 1, center)
        tl.store(counters + at.MOVING_POINTS, tl.where(defined, count, 0))
        tl.store(fit + at.BY_TREE, alpha * a)
        tl.store(fit + at.TREE_LEVEL, tree_mean)
        tl.store(fit + at.BY_DISTANCE, alpha * b)
        tl.store(fit + at.LEVEL, mean)
        tl.store(fit + at.BY_ROOT_MEAN, beta * slope / root_c + 0 * center)
