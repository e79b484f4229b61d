"""From sums to prototypes, in units of the largest radius and centred on the root's.

A correlation ignores scale. So a flat metric is the Poincaré distance in a ball too large to bend it, and
the kernels that follow know only one distance.
"""

import triton.language as tl

from . import records as at
from .blocks import load_rows
from .descend import store_slopes
from .formulas import EUCLIDEAN_RADIUS, prototype_radius, reciprocal, room_at
from .gaps import store_centred, store_point
from .launch import kernel


@kernel
def tree_points_kernel(
    rows,  # [P, DIM]
    facts,  # [P, FACTS]; out the geometry's fields
    rounded,  # out [P, DIM]
    transposed,  # out [DIM, pitch]
    pitch,
    counters,
    clip: tl.float64,
    METRIC: tl.constexpr,
    DIM: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    first, count = tl.program_id(0).to(tl.int64) * ROWS, tl.load(counters + at.POINTS)
    if first >= count:
        return
    largest = tl.load(counters + at.LARGEST_MEAN).to(tl.float64, bitcast=True)
    unit = prototype_radius(largest, largest, clip, METRIC)[0]
    inverse_unit = reciprocal(unit)
    # A root that is in no pair may lie far outside the rest, and is then no use as their centre.
    root = prototype_radius(tl.load(facts + at.MEAN), largest, clip, METRIC)[0] * inverse_unit
    root_scale = tl.where(root <= 2, root * tl.load(facts + at.INVERSE_NORM), 0.0)

    point = first + tl.arange(0, ROWS)
    live, own = point < count, facts + point * at.FACTS
    in_pairs = tl.load(own + at.NODES, live, 0.0) > 0
    mean = tl.load(own + at.MEAN, in_pairs, 0.0)
    radius, slope = prototype_radius(mean, largest, clip, METRIC)
    size = radius * inverse_unit
    scale = size * tl.load(own + at.INVERSE_NORM, live, 0.0)
    store_slopes(own, live, mean, radius, slope, inverse_unit / tl.load(own + at.TIME, live, 1.0))

    centred = tl.full((ROWS,), 0, tl.float64)
    for start in range(0, DIM, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)
        centre = root_scale * tl.load(rows + columns, columns < DIM, 0.0)
        x = scale[:, None] * load_rows(rows + point * DIM, live, columns, DIM)
        centred += store_centred(rounded, transposed, pitch, point, live, columns, x - centre, DIM)

    flat_unit = tl.full((), EUCLIDEAN_RADIUS, tl.float64)
    curved = (unit > flat_unit) & (METRIC != "l2")
    stretch = tl.where(curved, unit / room_at(radius), flat_unit)
    store_point(own, live, scale, size, centred, stretch, tl.where(curved, stretch * unit * scale, 0.0))
