"""Each row's time and gain on the way to a summable (time, gain·row), and the check of its labels."""

import triton
import triton.language as tl

from .blocks import row_norms
from .formulas import lifted, root_curvature
from .launch import kernel


@triton.jit
def weight_range(starts, live, CLASSES: tl.constexpr, SCAN: tl.constexpr):
    """Each row's smallest and largest label weight. NaN counts as −1."""
    least = tl.full((starts.shape[0], SCAN), float("inf"), starts.dtype.element_ty)
    most = -least
    for first in range(0, CLASSES, SCAN):
        classes = first + tl.arange(0, SCAN)
        weights = tl.load(starts[:, None] + classes, live[:, None] & (classes < CLASSES), 0.0)
        weights = tl.where(weights == weights, weights, -1.0)
        least = tl.where(classes < CLASSES, tl.minimum(least, weights), least)
        most = tl.maximum(most, weights)
    return tl.min(least, 1), tl.max(most, 1)


@kernel
def lift_kernel(
    z,  # [B, DIM]
    z_stride,
    y,  # [B] labels or [B, CLASSES] weights
    lifts,  # out [B, 3]: time, gain, smallest label weight
    counts,  # out [CLASSES]: zeros
    slots,  # out [CLASSES]: zeros
    batch: tl.int32,
    ignore_index: tl.int64,
    c: tl.float64,
    c_tensor,
    clip: tl.float64,
    SOURCE: tl.constexpr,
    CLASSES: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SCAN: tl.constexpr,
):
    cleared = tl.program_id(0).to(tl.int64) * SCAN + tl.arange(0, SCAN)
    tl.store(counts + cleared, 0, cleared < CLASSES)
    tl.store(slots + cleared, 0, cleared < CLASSES)

    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = rows < batch
    if y.dtype.element_ty == tl.int64:
        labels = tl.load(y + rows, live, 0)
        valid = (labels >= 0) & (labels < CLASSES) | (labels == ignore_index)
        tl.device_assert(valid, "labels must be from 0 to the number of classes - 1, or ignore_index")
    else:
        least, most = weight_range(y + rows * CLASSES, live, CLASSES, SCAN)
        valid = (least >= 0) & (most < float("inf"))
        tl.device_assert(valid, "label weights must be finite and not negative")
        tl.store(lifts + rows * 3 + 2, least, live)

    root_c = root_curvature(c, c_tensor)
    time, gain, _, _ = lifted(root_c * row_norms(z + rows * z_stride, live, DIM, COLUMNS), clip, SOURCE)
    tl.store(lifts + rows * 3, time, live)
    tl.store(lifts + rows * 3 + 1, gain * root_c, live)
