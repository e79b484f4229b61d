"""Moving blocks of data: rows in and out of float64, their norms, sparse sets, and hand-overs."""

import triton
import triton.language as tl

NONE = tl.constexpr(2**31 - 1)  # after every index
_RESCALE = tl.constexpr(2.0**600)


@triton.jit
def load_rows(starts, live, columns, DIM: tl.constexpr):
    """These columns of the rows that begin at `starts`, in float64; 0 where a row is not `live`."""
    values = tl.load(starts[:, None] + columns, live[:, None] & (columns < DIM), 0.0)
    if values.dtype == tl.bfloat16:  # by its bits, which the interpreter also gets right
        values = (values.to(tl.uint16, bitcast=True).to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    return values.to(tl.float64)


@triton.jit
def store_rows(starts, live, columns, values, DIM: tl.constexpr):
    if starts.dtype.element_ty != tl.float64:
        values = values.to(tl.float32)
    if starts.dtype.element_ty == tl.bfloat16:  # to nearest, ties to even; the interpreter would truncate
        bits = values.to(tl.uint32, bitcast=True)
        bits = tl.where(values == values, (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16, 0x7FC0)
        values = bits.to(tl.uint16).to(tl.bfloat16, bitcast=True)
    tl.store(starts[:, None] + columns, values, live[:, None] & (columns < DIM))


@triton.jit
def row_norms(starts, live, DIM: tl.constexpr, COLUMNS: tl.constexpr):
    """Each row's norm, or NaN if it is not finite. Float64 squares are summed at three scales at once."""
    squares = tl.full((starts.shape[0], COLUMNS), 0, tl.float64)
    shrunk, grown = squares, squares
    for first in range(0, DIM, COLUMNS):
        x = load_rows(starts, live, first + tl.arange(0, COLUMNS), DIM)
        squares += x * x
        if starts.dtype.element_ty == tl.float64:
            small, large = x * (1 / _RESCALE), x * _RESCALE
            shrunk += small * small
            grown += large * large
    norms = tl.sqrt(tl.sum(squares, 1))
    if starts.dtype.element_ty == tl.float64:
        tiny, huge = norms < tl.full((), 1e-120, tl.float64), norms > tl.full((), 1e120, tl.float64)
        norms = tl.where(tiny, tl.sqrt(tl.sum(grown, 1)) * (1 / _RESCALE), norms)
        norms = tl.where(huge, tl.sqrt(tl.sum(shrunk, 1)) * _RESCALE, norms)
    return tl.where(norms < float("inf"), norms, float("nan"))


@triton.jit
def row_alongs(gradients, starts, inverse_norm, live, DIM: tl.constexpr, COLUMNS: tl.constexpr):
    """The part of each gradient that lies along its row."""
    along = tl.full((starts.shape[0],), 0, tl.float64)
    for first in range(0, DIM, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        direction = load_rows(starts, live, columns, DIM) * inverse_norm
        along += tl.sum(load_rows(gradients, live, columns, DIM) * direction, 1)
    return along


@triton.jit
def queues(members, indices):
    """For each row, a queue of the indices of its members; and the length of the longest."""
    return tl.where(members, indices, NONE), tl.max(tl.sum(members.to(tl.int32), 1))


@triton.jit
def pop(waiting):
    """Each queue's least index, or NONE once it has run out; and what is left."""
    least = tl.min(waiting, 1)
    return least, tl.where(waiting == least[:, None], NONE, waiting)


@triton.jit
def arrives_last(counter, programs):
    """True in the last of `programs` to get here, which may then read what all of them stored.

    The barriers extend the release and the acquire of the one thread that counts to the whole program.
    """
    tl.debug_barrier()
    earlier = tl.atomic_add(counter, 1, sem="acq_rel", scope="gpu")
    tl.debug_barrier()
    return earlier == programs - 1
