import numpy as np
import pytest
from PIL import Image

from hypstructure.training import configure
from hypstructure_ext import LabelTree

# Deliberately not in sorted order, so that matching by position would be wrong.
PATHS = [("vehicle", "van"), ("animal", "dog"), ("vehicle", "car"), ("animal", "cat")]
COLOURS = {"car": (200, 30, 30), "cat": (30, 200, 30), "dog": (30, 30, 200), "van": (200, 200, 30)}


@pytest.fixture
def tree_file(tmp_path):
    LabelTree.from_paths(PATHS).save(tmp_path / "tree.json")
    return tmp_path / "tree.json"


@pytest.fixture
def arrays():
    """Four well-separated classes in 12 columns."""
    generator = np.random.default_rng(0)
    centres, y = 2 * generator.normal(size=(4, 12)), np.arange(200) % 4
    x = (centres[y] + generator.normal(size=(200, 12))).astype(np.float32)
    return {
        "train_x": x[:160],
        "train_y": y[:160],
        "test_x": x[160:],
        "test_y": y[160:],
        "classes": list(COLOURS),
    }


@pytest.fixture
def options(tmp_path, tree_file):
    return {
        "tree": tree_file,
        "out": tmp_path / "run",
        "cache_dir": tmp_path / "cache",
        "device": "cpu",
        "quiet": True,
    }


@pytest.fixture
def feature_config(tmp_path, arrays, options):
    """Makes the configuration of a small run on `arrays`, as they are at the call."""

    def make(**changes):
        np.savez(tmp_path / "features.npz", **arrays)
        small = {"data": tmp_path / "features.npz", "epochs": 3, "hidden": 16, "dim": 8, "batch_size": 32}
        return configure(**options | small | changes)

    return make


@pytest.fixture
def write_images():
    def write(folder, count, size=(16, 16), classes=tuple(COLOURS)):
        generator = np.random.default_rng(count)
        for name in classes:
            (folder / name).mkdir(parents=True)
            for index in range(count):
                pixels = np.add(COLOURS.get(name, (99, 99, 99)), generator.integers(-30, 30, (*size, 3)))
                Image.fromarray(pixels.astype(np.uint8)).save(folder / name / f"{index}.png")

    return write


@pytest.fixture
def photos(tmp_path, write_images):
    write_images(tmp_path / "photos" / "train", 8)
    write_images(tmp_path / "photos" / "test", 3)
    return tmp_path / "photos"


@pytest.fixture
def image_config(photos, options):
    small = {"data": photos, "model": "test_resnet", "epochs": 2, "batch_size": 16, "workers": 0}
    return lambda **changes: configure(**options | small | changes)
