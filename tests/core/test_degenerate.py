"""Batches where the correlation is undefined, not finite, or at a corner of its formula."""

import math

import pytest
import torch

import oracle
from hypstructure_ext import HypStructureLoss, LabelTree, hyp_center
from oracle import assert_matches, assert_near, batch, mixup, ours, random_tree, value_and_gradient

SMALL, LARGE = random_tree(0), random_tree(0, 600)
STAR = LabelTree.from_paths([[name] for name in "abcd"])
both_paths = pytest.mark.parametrize("tree", [SMALL, LARGE], ids=["small", "large"])


def assert_undefined(kernels, z, y, tree, **options):
    value, gradient = ours(kernels, z, y, tree, **options)
    assert value == 0 and gradient.shape == z.shape and (gradient == 0).all()


@both_paths
def test_too_few_nodes(kernels, tree):
    z, y = batch(tree, 12, 40)
    assert_undefined(kernels, z[:0], y[:0], tree)
    assert_undefined(kernels, z[:1], y[:1], tree)
    assert_undefined(kernels, z, y * 0, tree)
    assert_undefined(kernels, z, y * 0 - 100, tree)
    assert_undefined(kernels, z, y % 2, tree, leaf_only=True)
    assert_undefined(kernels, z, y, tree, min_count=13)
    assert_undefined(kernels, z, torch.ones(12, tree.num_classes), tree)


@both_paths
@pytest.mark.parametrize("metric", ["poincare_mean", "poincare", "l2"])
def test_prototypes_that_all_coincide(kernels, tree, metric):
    z, y = batch(tree, 20, 40, norm=1.0)
    assert_undefined(kernels, z * 0, y, tree, metric=metric)
    assert_undefined(kernels, z[:1].expand(20, 40), y, tree, metric=metric)
    assert_undefined(kernels, z[:1] * (1 + 1e-7 * z), y, tree, metric=metric)


def test_either_distance_is_constant(kernels):
    assert_undefined(kernels, *batch(STAR, 20, 5), STAR, leaf_only=True)
    assert_undefined(
        kernels, torch.eye(SMALL.num_classes), torch.arange(SMALL.num_classes), SMALL, leaf_only=True
    )


@both_paths
@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("metric", ["poincare_mean", "l2"])
def test_a_feature_that_is_not_finite_spoils_value_and_gradient(kernels, tree, bad, metric):
    z, y = batch(tree, 12, 40)
    z[3, 1], y[0] = bad, -100
    for labels in (y, y.clamp(max=0)):  # with one class the correlation is undefined
        value, gradient = ours(kernels, z, labels, tree, metric=metric)
        assert value.isnan() and gradient[1:].isnan().all() and (gradient[0] == 0).all()
    value, gradient = value_and_gradient(
        lambda z: hyp_center(z, metric=metric, backend=kernels.backend), z.to(kernels.device)
    )
    assert value.isnan() and gradient.isnan().all()


@pytest.mark.parametrize("kind", ["index", "a class", "weights"])
def test_ignored_rows_count_in_nothing(kernels, kind):
    z, y = batch(SMALL, 30, 7)
    y, ignore_index = y.clamp(min=1), 0 if kind == "a class" else -100
    expected = ours(kernels, z[5:], y[5:], SMALL)
    z[:5] = math.nan
    if kind == "weights":
        y = mixup(y, SMALL.num_classes, share=1.0)
    y[:5] = 0.25 if kind == "weights" else ignore_index
    value, gradient = ours(kernels, z, y, SMALL, ignore_index=ignore_index)
    assert_near(value, expected[0], 1e-6)
    assert_near(gradient[5:], expected[1], 1e-6)
    assert (gradient[:5] == 0).all()


def test_the_centre_of_no_rows_or_of_opposite_rows_is_zero(kernels):
    z = torch.tensor([[1.0, 2.0], [-1.0, -2.0]], device=kernels.device)
    for rows in (z[:0], z * 0):
        value, gradient = value_and_gradient(lambda z: hyp_center(z, backend=kernels.backend), rows)
        assert value == 0 and (gradient == 0).all()
    assert hyp_center(z, backend=kernels.backend) < 1e-15
    ignored = torch.full((2,), -100, device=kernels.device)
    assert HypStructureLoss(STAR, alpha=0.5, backend=kernels.backend)(z, ignored) == 0.5


@pytest.mark.parametrize("metric", ["poincare_mean", "poincare_exp", "l2"])
def test_a_zero_row_gets_the_limit_of_the_gradient(kernels, metric):
    z, y = batch(SMALL, 30, 6, norm=1.0)
    y = y.clamp(min=1)
    z[:2], y[0] = 0, 0  # the first is a class by itself
    assert_matches(kernels, z, y, SMALL, metric=metric)


@both_paths
def test_classes_that_coincide_do_not_pull_on_each_other(kernels, tree):
    z, y = batch(tree, 12, 40)
    z[1], y = z[0], torch.arange(12) % tree.num_classes
    assert_matches(kernels, z, y, tree)


def test_a_vanishing_mean_stays_at_the_origin_of_the_sphere(kernels):
    z = torch.tensor([[1.0, 0], [-1, 1e-8], [0, 2], [0, -2]], dtype=torch.float64)
    points = (1 - 1e-5) * torch.tensor([[0.0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]], dtype=torch.float64)
    i, j = torch.triu_indices(5, 5, 1)
    room = 1 - points.square().sum(1)
    distances = torch.asinh(torch.pdist(points) / (room[i] * room[j]).sqrt())
    expected = torch.corrcoef(torch.stack([distances, 1.0 + (i > 0)]))[0, 1]
    value, gradient = ours(kernels, z, torch.arange(4), STAR, metric="poincare")
    assert_near(value, expected, 1e-8)
    assert gradient.abs().max() < 1


def test_a_huge_class_outside_the_pairs_does_not_disturb_them(kernels):
    z, y = batch(LARGE, 80, 40)
    y = y % 20
    z[0], y[0] = 1e30, 21
    value, gradient = ours(kernels, z, y, LARGE, metric="l2", leaf_only=True, min_count=2)
    expected = value_and_gradient(
        lambda z: oracle.cpcc(z, y, LARGE, "l2", leaf_only=True, min_count=2), z.double()
    )
    assert_near(value, expected[0], 1e-6)
    assert_near(gradient, expected[1], 2e-6)


@both_paths
@pytest.mark.parametrize("bad", [-1, 10**6, 2**40, "negative", "nan"])
def test_a_bad_label_is_an_error(kernels, tree, bad):
    if kernels.device == "cuda":
        pytest.skip("a device assertion ends the process: see test_gpu.py")
    z, y = batch(tree, 20, 4)
    if isinstance(bad, str):
        y = mixup(y, tree.num_classes)
        y[7, 2] = -0.5 if bad == "negative" else math.nan
    else:
        y[7] = bad
    error, message = (
        (RuntimeError, "device-side assert") if kernels.backend == "cuda" else (ValueError, r"y\[7")
    )
    with pytest.raises(error, match=message):
        ours(kernels, z, y, tree)


@both_paths
def test_classes_that_coincide_with_the_root_up_to_rounding(kernels, tree):
    """Centred on the root they are rounding noise, which is not small beside its own norm."""
    middle, step = batch(tree, 2, 5, dtype=torch.float64)[0]
    z = torch.stack([middle] * 11 + [middle + step, middle - step])
    assert_matches(kernels, z, torch.tensor([0] + [1] * 3 + [2] * 7 + [3, 4]), tree, metric="l2")


@pytest.mark.only("cpu")
def test_zero_rows_while_denormals_are_flushed(kernels):
    """Loading any library built with -ffast-math turns that on."""
    z, y = batch(SMALL, 30, 6, norm=1.0)
    z[y == y[0]] = 0
    torch.set_flush_denormal(True)
    try:
        assert_matches(kernels, z, y, SMALL)
    finally:
        torch.set_flush_denormal(False)
