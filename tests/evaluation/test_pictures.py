import colorsys
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from hypstructure.measures import class_distances, hyperbolic_umap, recentre
from hypstructure.report import Disk, class_disks, distance_maps, spectrum
from hypstructure.report.palette import class_palette
from hypstructure.report.style import export
from hypstructure_ext import LabelTree, einstein_midpoint, poincare_distances


def distances(points):
    return poincare_distances(torch.tensor(points), torch.tensor(points), c=1.0).numpy()


def texts(figure):
    return [node.text for node in ElementTree.fromstring(export(figure, "svg")).findall(".//{*}text")]


def test_recentring_moves_the_midpoint_and_keeps_every_distance():
    points = np.random.default_rng(0).uniform(0.3, 0.7, (50, 2))
    moved = recentre(points)
    assert einstein_midpoint(torch.tensor(moved), c=1.0).norm() < 1e-9
    np.testing.assert_allclose(distances(moved), distances(points), atol=1e-6)


def test_umap_keeps_classes_together_inside_the_disk(clusters):
    rows, labels = clusters(25, noise=0.1)
    disk = hyperbolic_umap(rows)
    assert np.linalg.norm(disk, axis=1).max() < 1
    assert np.mean(labels[distances(disk).argsort()[:, 1]] == labels) > 0.95


def test_umap_respects_the_curvature(clusters):
    rows, _ = clusters(10)
    disk = hyperbolic_umap(rows, c=0.25)
    np.testing.assert_allclose(disk, hyperbolic_umap(rows / 2, c=1.0), atol=1e-6)
    assert np.abs(disk - hyperbolic_umap(rows, c=1.0)).max() > 0.01


@pytest.mark.parametrize("rows", [np.zeros((30, 3)), np.linspace(-9, 9, 30)[:, None], np.eye(4)])
def test_umap_lays_out_collapsed_narrow_and_few_rows(rows):
    assert np.linalg.norm(hyperbolic_umap(rows), axis=1).max() < 1


def test_class_distances_come_in_the_trees_order_without_absent_classes(pairs_tree):
    # On a line through the origin, the exponential map doubles lengths.
    labels = np.array([0, 1, 2, 3, 4])
    found = class_distances(0.1 * labels[:, None] * [[1, 0]], labels, pairs_tree)
    assert found.classes.tolist() == [0, 3, 1, 4, 2]
    assert found.in_tree[0].tolist() == [0, 2, 4, 4, 4]
    np.testing.assert_allclose(found.between_prototypes[0], 0.2 * found.classes, atol=1e-6)


def test_siblings_share_a_hue_and_differ_in_shade():
    tree = LabelTree.builtin("cifar100")
    hue, shade, _ = np.round([colorsys.rgb_to_hls(*rgb) for rgb in class_palette(tree).colours], 6).T
    np.testing.assert_array_equal(hue[:, None] == hue, tree.class_distances() <= 2)
    assert len(set(zip(hue, shade, strict=True))) == 100


@pytest.mark.filterwarnings("error")
def test_class_names_stay_text_in_plots():
    names = ["$5 or $\\frac", "<b>&amp;", "_hidden", "猫"]
    tree = LabelTree.from_paths([(name,) for name in names])
    labels = np.arange(4)
    assert set(names) <= set(texts(class_disks({"run": Disk(np.zeros((4, 2)), labels)}, tree)))
    assert set(names) <= set(texts(distance_maps({"Tree": tree.class_distances().numpy()}, labels, tree)))


def test_the_spectrum_marks_the_gaps_within_its_range():
    ranks = np.arange(1, 65)
    figure = spectrum({"run": (ranks, 1 / ranks)}, [20, 100])
    assert [line.get_xdata()[0] for line in figure.axes[0].lines[1:]] == [20]
