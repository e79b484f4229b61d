import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from hypstructure_ext import LabelTree, diagnose

# Class "b" is an internal node, above "b1".
TREE = LabelTree.from_edges(
    [("root", "a"), ("root", "b"), ("a", "a1"), ("a", "a2"), ("b", "b1")], ["a1", "a2", "b", "b1"]
)
CLIP = math.atanh(1 - 4e-3)
Z = torch.tensor([[9.0, 0.0], [-9.0, 0.0], [0.0, 0.5], [0.0, -0.5]])
Y = torch.tensor([0, 1, 2, 3])


def test_a_batch_worked_by_hand():
    found = diagnose(Z, Y, TREE)
    assert found.clipped_share == 0.5
    assert found.single_row_classes == 4  # "b" too, though two rows lie under its node
    assert_close(found.radius_by_depth, torch.tensor([0, 0, (4 * CLIP + 1) / 3]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("c", [0.01, torch.tensor(0.01, requires_grad=True)])
def test_a_flat_enough_ball_clips_nothing_and_radii_are_twice_the_norms(c):
    found = diagnose(Z.clone().requires_grad_(), Y, TREE, c=c)
    assert found.clipped_share == 0 and not found.radius_by_depth.requires_grad
    assert_close(found.radius_by_depth[2], torch.tensor((18 + 18 + 1) / 3))


def test_a_depth_with_no_rows_has_no_radius():
    found = diagnose(Z[2:3], Y[2:3], TREE)
    assert_close(found.radius_by_depth, torch.tensor([1, 1, math.nan]), equal_nan=True)


def test_no_rows():
    found = diagnose(Z[:0], Y[:0], TREE)
    assert found.clipped_share == 0 and found.single_row_classes == 0 and found.radius_by_depth.isnan().all()


@pytest.mark.parametrize("eps", [4e-3, 1e-5, 1e-20])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
def test_radii_stay_finite_on_the_clip(eps, dtype):
    z = 1e4 * torch.randn(4, 300, generator=torch.Generator().manual_seed(0))
    found = diagnose(z.to(dtype), Y, TREE, eps=eps)
    assert found.clipped_share == 1 and found.radius_by_depth.isfinite().all()


@pytest.mark.parametrize("seed", range(5))
def test_ignored_rows_and_label_smoothing_change_nothing(seed):
    rng = torch.Generator().manual_seed(seed)
    z, y = 2 * torch.randn(7, 3, generator=rng), torch.randint(4, (7,), generator=rng)
    expected = diagnose(z, y, TREE)
    assert expected.single_row_classes == (y.bincount() == 1).sum()
    padded = torch.cat([z, torch.tensor([[math.nan] * 3, [99.0] * 3])])
    smoothed = 0.9 * F.pad(F.one_hot(y, 4), (0, 0, 0, 2)) + 0.025
    for labels in (F.pad(y, (0, 2), value=-100), smoothed):
        assert_close(diagnose(padded, labels, TREE), expected, equal_nan=True)


def test_a_label_outside_the_tree_is_named():
    with pytest.raises(ValueError, match=r"y\[3\] is 4"):
        diagnose(Z, Y + 1, TREE)
