"""Tiles of Euclidean gaps between two sets of points, and of the weights with which pairs pull.

    gap² = ‖x‖² + ‖y‖² − 2⟨x, y⟩      dx = Σ_y weight·(x − y) = (Σ weight)·x − weights @ y

Both products run on centred points, rounded to the product's dtype. They cancel on a pair that is near,
relative to the centred norms, so such a pair is redone from differences of the unrounded points.
Tables hold gaps and near weights relative to the pair's larger norm, which keeps them in float32's range.
"""

import triton
import triton.language as tl

from . import records as at
from .blocks import NONE, load_rows, pop, queues, store_rows
from .formulas import COINCIDENT
from .launch import loop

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
    waiting, longest = queues(wanted & near, candidates)
    for _ in loop(longest):
        partner, waiting = pop(waiting)
        squares = tl.full((wanted.shape[0], DEPTH), 0, tl.float64)
        for first in range(0, DIM, DEPTH):
            step = differences(x_rows, x, y_rows, y_facts, partner, first + tl.arange(0, DEPTH), DIM)
            squares += step * step
        gaps = tl.where(candidates == partner[:, None], -tl.sum(squares, 1)[:, None], gaps)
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
def load_gaps(table, width, panel_start, x, y):
    """A tile of signed squared gaps from a panel's table."""
    return unpacked(
        tl.load(table + x[0][:, None] * width + (y[0] - panel_start), x[1][:, None] & y[1], 0.0), x, y
    )


@triton.jit
def row_totals(totals, point, tile, width, TILE: tl.constexpr):
    """Where these rows keep their totals over one tile of a panel's columns."""
    return totals + (point * (width // TILE) + tile) * at.TOTALS


@triton.jit
def store_weights(weights, gaps, x, y, far, near, totals, width, TILE: tl.constexpr):
    """Write this program's strip of a panel for `pulls_kernel`. `gaps` are signed."""
    own = row_totals(totals, x[0], tl.program_id(1), width, TILE)
    cells = x[0][:, None] * width + tl.program_id(1) * TILE + tl.arange(0, TILE)
    rounded = tl.where(gaps < 0, 0.0, weights).to(far.dtype.element_ty)
    near_pairs = tl.sum((gaps < 0).to(tl.int32), 1)
    tl.store(far + cells, rounded)
    tl.store(near + cells, tl.where(gaps < 0, weights * pair_sizes(x, y), 0.0), near_pairs[:, None] > 0)
    tl.store(own + at.PULL, tl.sum(rounded.to(tl.float64), 1))
    tl.store(own + at.STRAIN, tl.sum(weights * tl.abs(gaps), 1))
    tl.store(own + at.NEAR_PAIRS, near_pairs)
