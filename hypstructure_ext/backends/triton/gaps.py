"""Tiles of Euclidean gaps between two sets of points, and of the weights with which pairs pull.

    gap² = ‖x‖² + ‖y‖² − 2⟨x, y⟩      dx = Σ_y weight·(x − y) = (Σ weight)·x − weights @ y

Both products run on centred points, rounded to the product's dtype. They cancel on a pair that is near,
relative to the centred norms, so such a pair is redone from differences of the unrounded points.
Tables hold gaps and near weights relative to the pair's larger norm, which keeps them in float32's range.
"""

import triton
import triton.language as tl

from . import records as at
from .blocks import NONE, load_rows, pop, store_rows
from .formulas import COINCIDENT

_NEAR_FLOAT32 = tl.constexpr(1 / 16)
_NEAR_FLOAT64 = tl.constexpr(1e-4)
_UNDERFLOW = tl.constexpr(1e-30)  # below it float32 products lose their digits
_LEAST_SIZE = tl.constexpr(1e-150)


@triton.jit
def store_centred(rounded, transposed, pitch, point, live, columns, centred, DIM: tl.constexpr):
    """Store these columns both ways round, so that neither product transposes. Returns their squares' sum."""
    centred = centred.to(rounded.dtype.element_ty)
    store_rows(rounded + point * DIM, live, columns, centred, DIM)
    tl.store(
        transposed + columns.to(tl.int64) * pitch + point[:, None], centred, live[:, None] & (columns < DIM)
    )
    centred = centred.to(tl.float64)
    return tl.sum(centred * centred, 1)


@triton.jit
def store_point(own, live, scale, size, centred, stretch, bend):
    size = tl.maximum(size, tl.full((), _LEAST_SIZE, tl.float64))
    tl.store(own + at.SCALE, scale, live)
    tl.store(own + at.SIZE, size, live)
    tl.store(own + at.INVERSE_SIZE, 1 / size, live)
    tl.store(own + at.CENTRED, centred, live)
    tl.store(own + at.STRETCH, stretch, live)
    tl.store(own + at.BEND, bend, live)


@triton.jit
def tile_side(facts, first, count, TILE: tl.constexpr):
    """One side of a tile: its points' indices, which of them exist, and where their facts start."""
    point = first.to(tl.int64) + tl.arange(0, TILE)
    return point, point < count, facts + point * at.FACTS


@triton.jit
def both(x, y, FIELD: tl.constexpr):
    """A fact of the two sides of a tile, as a column and a row."""
    return tl.load(x[2] + FIELD, x[1], 0.0)[:, None], tl.load(y[2] + FIELD, y[1], 0.0)[None, :]


@triton.jit
def pair_sizes(x, y):
    x_size, y_size = both(x, y, at.SIZE)
    return tl.maximum(x_size, y_size)


@triton.jit
def pair_stretches(x, y):
    x_stretch, y_stretch = both(x, y, at.STRETCH)
    return x_stretch * y_stretch


@triton.jit
def differences(x_rows, x, y_rows, y_facts, partner, columns, DIM: tl.constexpr):
    """These columns of each x less its partner in y, unrounded; 0 where the partner is NONE."""
    found, partner = partner != NONE, partner.to(tl.int64)
    x_scale = tl.load(x[2] + at.SCALE, found, 0.0)[:, None]
    y_scale = tl.load(y_facts + partner * at.FACTS + at.SCALE, found, 0.0)[:, None]
    ours = load_rows(x_rows + x[0] * DIM, found, columns, DIM)
    return x_scale * ours - y_scale * load_rows(y_rows + partner * DIM, found, columns, DIM)


@triton.jit
def signed_gaps(
    x,
    x_rows,
    x_rounded,
    y,
    y_rows,
    y_facts,
    y_transposed,
    pitch,
    wanted,
    DIM: tl.constexpr,
    DEPTH: tl.constexpr,
):
    """A tile of squared gaps, negated for near pairs. It is 0 for pairs that coincide or are not `wanted`."""
    dots = tl.full(wanted.shape, 0, x_rounded.dtype.element_ty)
    for first in range(0, DIM, DEPTH):
        k = first + tl.arange(0, DEPTH)
        left = tl.load(x_rounded + x[0][:, None] * DIM + k, x[1][:, None] & (k < DIM), 0.0)
        right = tl.load(y_transposed + k.to(tl.int64)[:, None] * pitch + y[0], (k < DIM)[:, None] & y[1], 0.0)
        dots = tl.dot(left, right, dots, input_precision="ieee", out_dtype=dots.dtype)
    x_centred, y_centred = both(x, y, at.CENTRED)
    norms = x_centred + y_centred
    gaps = norms - 2 * dots.to(tl.float64)
    if dots.dtype == tl.float64:
        near = gaps < norms * _NEAR_FLOAT64
    else:
        near = (gaps < norms * _NEAR_FLOAT32) | (norms < tl.full((), _UNDERFLOW, tl.float64))
    least = pair_sizes(x, y) * COINCIDENT
    wanted &= ~(2 * norms < least * least)  # both coincide with the centre, as when features collapse

    candidates = y[0].to(tl.int32)[None, :]
    partner, more, waiting = pop(tl.where(wanted & near, candidates, NONE))
    while more:
        squares = tl.full((wanted.shape[0], DEPTH), 0, tl.float64)
        for first in range(0, DIM, DEPTH):
            step = differences(x_rows, x, y_rows, y_facts, partner, first + tl.arange(0, DEPTH), DIM)
            squares += step * step
        gaps = tl.where(candidates == partner[:, None], -tl.sum(squares, 1)[:, None], gaps)
        partner, more, waiting = pop(waiting)
    least = pair_sizes(x, y) * COINCIDENT
    return tl.where(~wanted | (tl.abs(gaps) <= least * least), 0.0, gaps)


@triton.jit
def packed(gaps, x, y):
    x_inverse, y_inverse = both(x, y, at.INVERSE_SIZE)
    inverse = tl.minimum(x_inverse, y_inverse)
    return gaps * inverse * inverse


@triton.jit
def unpacked(stored, x, y):
    size = pair_sizes(x, y)
    return stored.to(tl.float64) * size * size


@triton.jit
def tile_totals(totals, row_tile, column_tile, width, TILE: tl.constexpr):
    """Where a tile keeps each row's Σ far weight, each row's Σ weight·gap², and whether it has near pairs."""
    start = totals + (row_tile.to(tl.int64) * (width // TILE) + column_tile) * (2 * TILE + 1)
    return start + tl.arange(0, TILE), start + TILE + tl.arange(0, TILE), start + 2 * TILE


@triton.jit
def store_weights(weights, gaps, x, y, far, near, totals, width, TILE: tl.constexpr):
    """Write this program's tile of a panel [rows, width] for `pulls_kernel`. `gaps` are signed."""
    pulls, bends, has_near = tile_totals(totals, tl.program_id(0), tl.program_id(1), width, TILE)
    cells = x[0][:, None] * width + tl.program_id(1) * TILE + tl.arange(0, TILE)
    tl.store(bends, tl.sum(weights * tl.abs(gaps), 1))
    rounded = tl.where(gaps < 0, 0.0, weights).to(far.dtype.element_ty)
    tl.store(far + cells, rounded)
    tl.store(pulls, tl.sum(rounded.to(tl.float64), 1))
    any_near = tl.max((gaps < 0).to(tl.int32))
    tl.store(has_near, any_near)
    if any_near:
        tl.store(near + cells, tl.where(gaps < 0, weights * pair_sizes(x, y), 0.0))
