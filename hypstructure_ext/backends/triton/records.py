"""The fields of the small tables that kernels hand to each other.

A point is what takes part in pairs: a row of `poincare_distances`, or a chain of nodes with one prototype.
It lies at x = SCALE·row. Prototypes are in units of the largest one's radius.
"""

import triton.language as tl


def _fields(count: int) -> list[tl.constexpr]:
    return [tl.constexpr(field) for field in range(count)]


# facts [points, FACTS], float64
(
    SCALE,
    SIZE,  # ‖x‖, kept above 0
    INVERSE_SIZE,
    CENTRED,  # ‖x − centre‖², as rounded for the matrix products
    STRETCH,  # unit / q, where q = 1 − radius²
    BEND,  # times the row: the gradient of −log(q) / 2 by x
    NODES,  # in the chain; 0 for a root that is in no pair
    DEPTH,  # their mean depth
    VARIANCE,  # of their depths
    INNER,  # their mean distance from each other
    INNER_VARIANCE,
    TIME,  # of the sum (t, s), whose s is the row
    MEAN,  # ‖s‖ / t
    INVERSE_NORM,  # 1 / ‖s‖
    GAIN,  # from a gradient by x to one by s, across the row
    SLOPE,  # and along it
    FACTS,
) = _fields(17)

# links [points, LINKS], int32
(
    NODE,  # the top of the chain
    END,  # of its subtree
    ZONE,
    FIRST_MEMBER,  # the classes under it are members[FIRST_MEMBER:LAST_MEMBER]
    LAST_MEMBER,
    RANK,  # of its top among the nodes that are in pairs
    COLUMNS_DONE,
    LINKS,
) = _fields(8)

# counters [COUNTERS], int64
(
    POINTS,
    MOVING_POINTS,  # those with a gradient: all, or none where the correlation is undefined
    LARGEST_MEAN,  # the bits of a float64, which order as it does
    TILES_DONE,
    COUNTERS,
) = _fields(5)

# moments [tiles, MOMENTS], float64: of a tile's tree distances and distances, about the tile's own means
PAIRS, TREE_MEAN, DISTANCE_MEAN, TREE_SQUARES, DISTANCE_SQUARES, PRODUCTS, WIDEST, MOMENTS = _fields(8)

# totals [points, tiles of a panel, TOTALS], float64: Σ weight of far pairs, Σ weight·gap², and a count
PULL, STRAIN, NEAR_PAIRS, TOTALS = _fields(4)

# fit [FIT], float64: a pair's distance d has the gradient BY_TREE·(t − TREE_LEVEL) + BY_DISTANCE·(d − LEVEL)
BY_TREE, TREE_LEVEL, BY_DISTANCE, LEVEL, BY_ROOT_MEAN, FIT = _fields(6)
