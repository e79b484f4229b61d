import numpy as np
import pytest

from hypstructure_ext import LabelTree


@pytest.fixture(scope="session")
def pairs_tree():
    """Six classes in three pairs; siblings are not neighbours in label order."""
    return LabelTree.from_paths([(f"group {label % 3}", f"class {label}") for label in range(6)])


@pytest.fixture(scope="session")
def clusters():
    """Draws rows around fixed class means that follow `pairs_tree`."""

    def draw(per_class, *, noise=0.3, seed=0, dimension=12):
        labels = np.tile(np.arange(6), per_class)
        axes = np.eye(dimension)
        rows = 2 * axes[labels % 3] + axes[3 + labels]
        return rows + noise * np.random.default_rng(seed).standard_normal(rows.shape), labels

    return draw
