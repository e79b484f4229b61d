"""The paper's five-leaf tree, embedded as well as each geometry can, with and without its internal nodes.

Each cell is the least distortion found: the largest ratio of embedded to tree distance over the smallest,
so 1 is exact. An edge is `scale` long in the ball of curvature −1; Euclidean space is the same at any scale.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import pdist, squareform
from trials import print_table

from hypstructure_ext import LabelTree

TREE = LabelTree.from_paths([("F", "A"), ("F", "B"), ("G", "C"), ("G", "D"), ("G", "E")])
DIMENSIONS = (2, 3, 4, 8)
SCALES = (0.5, 1, 2, 4)
STARTS = 10


def hyperbolic_distances(tangents: np.ndarray, scale: float) -> np.ndarray:
    """By the law of cosines, in a form that does not cancel."""
    norms = np.linalg.norm(tangents, axis=1)
    radii, (i, j) = scale * norms, np.triu_indices(len(tangents), 1)
    across = np.sinh(radii[i]) * np.sinh(radii[j]) * pdist(tangents / norms[:, None], "sqeuclidean") / 4
    return 2 * np.arcsinh(np.sqrt(np.sinh((radii[i] - radii[j]) / 2) ** 2 + across)) / scale


def least_distortion(distances: Callable[[np.ndarray], np.ndarray], wanted: np.ndarray, dim: int) -> float:
    """Minimise t subject to 1 ≤ ratio ≤ t for every pair, from several starts. The last unknown is t."""
    rng, targets = np.random.default_rng(0), squareform(wanted)

    def ratios(unknowns: np.ndarray) -> np.ndarray:
        return distances(unknowns[:-1].reshape(-1, dim)) / targets

    def slack(unknowns: np.ndarray) -> np.ndarray:
        found = ratios(unknowns)
        return np.concatenate([found - 1, unknowns[-1] - found])

    distortions = []
    for _ in range(STARTS):
        start = np.append(rng.normal(size=len(wanted) * dim), 3.0)
        with np.errstate(all="ignore"):  # a start may run off to infinity; it then counts as a failure
            best = minimize(
                lambda unknowns: unknowns[-1],
                start,
                method="SLSQP",
                constraints={"type": "ineq", "fun": slack},
                options={"maxiter": 300},
            ).x
            if np.abs(ratios(best).min() - 1) < 1e-4:
                distortions.append(ratios(best).max() / ratios(best).min())
    return min(distortions)


def main() -> None:
    geometries = {"Euclidean": pdist}
    geometries |= {f"hyperbolic, scale {s}": partial(hyperbolic_distances, scale=s) for s in SCALES}
    for points, nodes in {"five leaves": TREE.class_nodes, "all eight nodes": range(TREE.num_nodes)}.items():
        wanted = TREE.node_distances(list(nodes)).numpy()
        print_table(
            {points: name} | {f"D = {d}": f"{least_distortion(distances, wanted, d):.3f}" for d in DIMENSIONS}
            for name, distances in geometries.items()
        )


if __name__ == "__main__":
    main()
