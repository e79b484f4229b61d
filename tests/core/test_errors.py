"""Bad input gets an error that names the argument and the value."""

import subprocess
import sys

import pytest
import torch

import hypstructure_ext as hyp
from hypstructure_ext import backends
from oracle import assert_near, batch, cpcc, value_and_gradient

TREE = hyp.LabelTree.builtin("cifar10")
Z, Y = batch(TREE, 8, 4)


@pytest.mark.parametrize(
    "change, error, message",
    [
        ({"z": Z.numpy()}, TypeError, "z must be a torch.Tensor, got ndarray"),
        ({"z": Z[0]}, ValueError, r"z must have shape .* got \[4\]"),
        ({"z": Z[:, :0]}, ValueError, r"z must have shape .* got \[8, 0\]"),
        ({"z": Z.long()}, TypeError, "z must be float32.* got torch.int64"),
        ({"z": Z.to_sparse()}, TypeError, "z must be a dense tensor"),
        ({"y": Y.tolist()}, TypeError, "y must be a torch.Tensor, got list"),
        ({"y": Y[:7]}, ValueError, r"y must have shape \[8\] .* got \[7\]"),
        ({"y": Y[:, None]}, ValueError, r"\[8, 10\] .* got \[8, 1\]"),
        ({"y": Y.float()}, TypeError, "y must hold integer .* got torch.float32"),
        ({"y": Y.to("meta")}, ValueError, "y is on meta but z is on cpu"),
        ({"y": Y * 0 + 10}, ValueError, r"y\[0\] is 10, but labels must be from 0 to 9"),
        ({"tree": "cifar10"}, TypeError, "tree must be a LabelTree.* got 'cifar10'"),
        ({"metric": "cosine"}, ValueError, "metric must be one of .* got 'cosine'"),
        ({"c": 0}, ValueError, "c must .* got 0"),
        ({"c": float("nan")}, ValueError, "c must .* got nan"),
        ({"c": torch.tensor(-1.0)}, ValueError, "c must .* got -1"),
        ({"c": torch.ones(2)}, ValueError, r"c must .* got shape \[2\]"),
        ({"eps": 1.0}, ValueError, "eps must .* got 1.0"),
        ({"eps": "0.1"}, TypeError, "eps must be a number, got '0.1'"),
        ({"min_count": 0}, ValueError, "min_count must .* got 0"),
        ({"min_count": 1.5}, TypeError, "min_count must be an integer, got 1.5"),
        ({"leaf_only": "no"}, TypeError, "leaf_only must be True or False, got 'no'"),
        ({"group": 3}, TypeError, "group must be a process group.* got 3"),
        ({"backend": "gpu"}, ValueError, "backend must be None or one of .* got 'gpu'"),
        ({"backend": "cuda"}, RuntimeError, "backend='cuda' cannot run on cpu: .*(nvcc|NVIDIA GPU)"),
    ],
)
def test_hyp_cpcc(change, error, message):
    with pytest.raises(error, match=message):
        hyp.hyp_cpcc(**{"z": Z, "y": Y, "tree": TREE, **change})


@pytest.mark.parametrize(
    "option", [{"metric": "l3"}, {"alpha": float("inf")}, {"backend": "gpu"}, {"momentum": 1}]
)
def test_the_module_refuses_a_bad_option_when_it_is_made(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        hyp.HypStructureLoss(TREE, **option)


def test_geometry_and_accumulator():
    with pytest.raises(ValueError, match="x has 4 columns but y has 3"):
        hyp.poincare_distances(Z, Z[:, :3])
    with pytest.raises(ValueError, match=r"target must be one of .* got 'lorentz'"):
        hyp.convert(Z, "klein", "lorentz")
    accumulator = hyp.CPCCAccumulator(TREE)
    accumulator.update(Z, Y)
    with pytest.raises(ValueError, match="z has 3 columns, but earlier batches had 4"):
        accumulator.update(Z[:, :3], Y)
    assert accumulator.compute() == hyp.hyp_cpcc(Z, Y, TREE)


def test_the_default_on_the_cpu_is_the_compiled_kernels():
    assert backends.choose(None, Z.device) == "cpu"
    assert hyp.backend_report()["cpu"] == "works on cpu"


def test_without_the_compiled_module_the_reference_serves_and_the_report_says_why():
    program = """
import sys; sys.modules["_hypstructure_kernels"] = None
import torch, hypstructure_ext as hyp
assert "triton" not in sys.modules and "torch._dynamo" not in sys.modules
print(hyp.hyp_center(torch.ones(2, 1), metric="l2").item(), hyp.backend_report()["cpu"])
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output.startswith("1.0 unavailable: the compiled kernels did not load")


def test_a_device_without_float64_is_served_by_the_cpu(monkeypatch):
    class OnApple(torch.Tensor):
        """Says that it is on Apple's GPU, and refuses float64 as that does."""

        device, is_cpu = torch.device("mps"), False

        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def double(self):
            raise TypeError("MPS has no float64")

    monkeypatch.setattr(torch.Tensor, "to", lambda self, *_: self.as_subclass(OnApple))
    z = Z.clone().requires_grad_()
    found = hyp.hyp_cpcc(z.as_subclass(OnApple), Y.as_subclass(OnApple), TREE)
    monkeypatch.undo()
    assert isinstance(found, OnApple) and found.dtype == torch.float32
    expected = value_and_gradient(lambda z: cpcc(z, Y, TREE), Z.double())
    assert_near(found.cpu(), expected[0])
    assert_near(torch.autograd.grad(found.cpu(), z)[0], expected[1])
