"""The kernels at the tile sizes that a GPU gets, on every path, in the interpreter under the sanitizer."""

import importlib
import math
import random

import pytest
import torch

from hypstructure_ext import (
    HypStructureLoss,
    LabelTree,
    expmap0,
    hyp_center,
    hyp_cpcc,
    poincare_distances,
    prototypes,
)

pytest.importorskip("triton")
launch, panels, correlate = (
    importlib.import_module(f"hypstructure_ext.backends.triton.{name}")
    for name in ("launch", "panels", "correlate")
)
pytestmark = pytest.mark.skipif(not launch.INTERPRETED, reason="needs TRITON_INTERPRET=1")


@pytest.fixture(autouse=True)
def unset_memory_is_nan():
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(before)


@pytest.fixture
def sanitizer(monkeypatch):
    from triton_kernels.sanitizer import Sanitizer

    # Only the tiles of rows are larger than a GPU's, which would take hundreds of programs.
    tiles = launch.GPU_TILES._replace(elements=2048, most_rows=32, most_columns=16, nodes=32, strip=32)
    monkeypatch.setattr(launch, "TILES", tiles._replace(subtrees=(32, 16, 16)))
    return Sanitizer(monkeypatch)


def ragged_tree(size):
    """Weighted, with chains, further parents and classes at inner nodes."""
    rng = random.Random(size)
    edges = [(rng.randrange(max(0, node - 6), node), node, rng.random()) for node in range(1, size)]
    edges += [(rng.randrange(node), node, rng.random()) for node in rng.sample(range(2, size), 3)]
    parents = {edge[0] for edge in edges}
    classes = [str(node) for node in range(size) if node not in parents or node % 3 == 0]
    return LabelTree.from_edges([(str(a), str(b), length) for a, b, length in edges], classes)


def clustered(rows, dim, dtype=torch.float32):
    """Rows in threes that are near enough to be redone by differences, and two that coincide."""
    rng = torch.Generator().manual_seed(rows)
    z = torch.randn(rows, dim, generator=rng, dtype=torch.float64)
    z = z[torch.arange(rows) // 3] + 1e-3 * z
    z[-1] = z[0]
    return z.to(dtype)


def assert_matches_reference(function, *inputs, tolerance=2e-5):
    def results(backend):
        leaves = [x.clone().requires_grad_() for x in inputs]
        value = function(*leaves, backend=backend)
        upstream = torch.linspace(1, 2, value.numel(), dtype=value.dtype).view(value.shape)
        return value, *torch.autograd.grad(value, leaves, upstream)

    for ours, reference in zip(results("triton"), results("torch"), strict=True):
        peak = reference.double().abs().max()
        assert ((ours.double() - reference) / peak).norm() <= tolerance * (reference / peak).norm()


def loss_of(tree, y, **options):
    return lambda z, backend: HypStructureLoss(tree, beta=0.3, backend=backend, **options)(z, y)


@pytest.mark.parametrize(
    ("nodes", "small_tree", "panel_bytes", "dtype"),
    [
        pytest.param(40, 512, 1 << 26, torch.float32, id="small"),
        pytest.param(100, 0, 1 << 26, torch.float32, id="large"),
        pytest.param(100, 0, 1, torch.float32, id="panels"),
        pytest.param(50, 0, 1, torch.float64, id="float64-panels"),
    ],
)
def test_loss(monkeypatch, sanitizer, nodes, small_tree, panel_bytes, dtype):
    monkeypatch.setattr(correlate, "SMALL_TREE", small_tree)
    monkeypatch.setattr(correlate, "MOST_IN_FLOAT64", 0)
    monkeypatch.setattr(panels, "PANEL_BYTES", panel_bytes)
    tree = ragged_tree(nodes)
    y = torch.randperm(tree.num_classes, generator=torch.Generator().manual_seed(0))[2:]
    y[1], y[2] = y[3], -100
    z = clustered(len(y), 19, dtype)
    z[2] = math.nan
    assert_matches_reference(loss_of(tree, y), z, tolerance=2e-5 if dtype == torch.float32 else 1e-9)
    assert sanitizer.faults == set()
    assert ("gap_table_kernel" in sanitizer.kernels) == (small_tree == 0)


def test_a_small_batch_of_a_large_tree_takes_float64_products(monkeypatch, sanitizer):
    """Near a stationary point, which float32 products miss."""
    monkeypatch.setattr(correlate, "SMALL_TREE", 0)
    monkeypatch.setattr(correlate, "MOST_IN_FLOAT64", 10 * 10 * 19)
    tree, y = LabelTree.from_paths([[str(k // 2), str(k)] for k in range(20)]), torch.arange(4)
    corners = torch.eye(19)[:4] + 3 * torch.eye(19)[4 + y // 2]  # two distances, as in the tree
    z = corners + 1e-5 * torch.randn(4, 19, generator=torch.Generator().manual_seed(0))

    def cpcc(z, backend):
        return hyp_cpcc(z, y, tree, metric="l2", leaf_only=True, backend=backend)

    assert_matches_reference(cpcc, z)
    assert sanitizer.faults == set()
    monkeypatch.setattr(correlate, "MOST_IN_FLOAT64", 0)
    with pytest.raises(AssertionError):
        assert_matches_reference(cpcc, z)


@pytest.mark.parametrize(("metric", "dtype"), [("poincare_mean", torch.float32), ("poincare", torch.float64)])
def test_prototypes(sanitizer, metric, dtype):
    tree = ragged_tree(70)
    y = torch.randint(tree.num_classes, (20,), generator=torch.Generator().manual_seed(0))
    z = clustered(20, 19, dtype)

    def points(z, backend):
        return prototypes(z, y, tree, metric=metric, c=0.5, backend=backend).points

    assert_matches_reference(points, z, tolerance=1e-6 if dtype == torch.float32 else 1e-9)
    assert "prototypes_kernel" in sanitizer.kernels

    clean, z[0, 0] = points(z, "triton"), math.nan
    above = prototypes(z[:1], y[:1], tree, backend="triton").counts > 0
    spoilt = points(z, "triton")
    assert spoilt[above].isnan().all()
    assert torch.equal(spoilt[~above], clean[~above])
    assert sanitizer.faults == set()


def test_prototypes_of_no_rows(sanitizer):
    z = torch.zeros(0, 3, requires_grad=True)
    points, counts = prototypes(z, torch.arange(0), ragged_tree(12), backend="triton")
    points.sum().backward()
    assert not points.any()
    assert not counts.any()
    assert z.grad.shape == z.shape
    assert sanitizer.faults == set()


def test_unchanged_gpu_tiles(monkeypatch, sanitizer):
    monkeypatch.setattr(launch, "TILES", launch.GPU_TILES)
    tree = ragged_tree(12)
    assert_matches_reference(loss_of(tree, torch.arange(9) % tree.num_classes), clustered(9, 130))
    assert sanitizer.faults == set()


def test_running_sums_of_a_batch_with_fewer_rows_than_classes(sanitizer):
    """They rely on the slots in use being the first ones."""
    tree, y = ragged_tree(40), torch.tensor([9, 9, 2, -100, 14, 2, 5, 0])

    def second_step(z, backend):
        module = HypStructureLoss(tree, momentum=0.9, backend=backend)
        module(z.detach().flip(1), y.flip(0))
        return module(z, y)

    assert_matches_reference(second_step, clustered(8, 5))
    assert sanitizer.faults == set()


def test_soft_labels_in_chunks(sanitizer):
    tree = LabelTree.from_paths([["a", "x"], ["a", "y"], ["b", "z"]])
    y = torch.rand(200, 3, generator=torch.Generator().manual_seed(0))
    assert_matches_reference(loss_of(tree, y, metric="poincare_exp"), clustered(200, 17))
    assert sanitizer.faults == set()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_geometry(monkeypatch, sanitizer, dtype):
    monkeypatch.setattr(panels, "PANEL_BYTES", 1)
    z = clustered(70, 18, dtype) / 4

    def distances(x, y, backend):
        return poincare_distances(x, y, c=0.5, backend=backend)

    assert_matches_reference(expmap0, z)
    assert_matches_reference(distances, expmap0(z, backend="torch"), expmap0(z[5:38], backend="torch"))
    assert sanitizer.faults == set()


@pytest.mark.parametrize("scale", [1e-20, 1e30])
def test_float32_tables_hold_any_mix_of_norms(monkeypatch, scale):
    monkeypatch.setattr(correlate, "SMALL_TREE", 0)
    monkeypatch.setattr(correlate, "MOST_IN_FLOAT64", 0)
    tree = ragged_tree(30)
    z = clustered(tree.num_classes, 5)
    z[::2] *= 1e-20
    z[1::2] *= scale
    assert_matches_reference(loss_of(tree, torch.arange(len(z)), metric="l2"), z)


def test_bad_labels_are_masked_where_only_the_device_checks_them(monkeypatch, sanitizer):
    pool = importlib.import_module("hypstructure_ext.backends.triton.pool")
    monkeypatch.setattr(pool, "check_label_values", lambda *_: None)
    monkeypatch.setattr("triton.runtime.interpreter.InterpreterBuilder.create_assert", lambda *_: None)
    tree, z = ragged_tree(12), clustered(4, 3).requires_grad_()
    loss_of(tree, torch.tensor([0, -1, tree.num_classes, 1 << 40]))(z, "triton").backward()
    assert sanitizer.faults == set()
    assert z.grad[0].any()
    assert not z.grad[1:].any()


def test_the_sanitizer_misses_barriers(sanitizer):
    sanitizer.barriers_work = False
    hyp_center(clustered(4, 20), backend="triton")
    assert "chains_kernel: load after store with no barrier" in sanitizer.faults
    assert "subtrees_kernel: load of another program's store" in sanitizer.faults
