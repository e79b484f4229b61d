"""What only a real GPU can show."""

import subprocess
import sys

import pytest
import torch

from hypstructure_ext import HypStructureLoss, LabelTree, hyp_cpcc
from oracle import assert_matches, assert_near, batch, mixup, value_and_gradient

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.only("cuda", "triton"),
]
trees = pytest.mark.parametrize("name", ["cifar100", "imagenet1k"])


def training_step(kernels, tree, z, y):
    module = HypStructureLoss(tree, learn_c=True, backend=kernels.backend).cuda()
    return lambda: torch.autograd.grad(module(z.requires_grad_(), y), z)[0]


@trees
@pytest.mark.parametrize("soft", [False, True])
def test_no_host_sync(kernels, name, soft):
    tree = LabelTree.builtin(name)
    z, y = batch(tree, 256, 128)
    step = training_step(kernels, tree, z.cuda(), (mixup(y, tree.num_classes) if soft else y).cuda())
    expected = step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(found, expected)


@trees
def test_a_graph_captured_on_a_side_stream_replays_on_other_labels(kernels, name):
    tree = LabelTree.builtin(name)
    z, y = (part.cuda() for part in batch(tree, 256, 128))
    other_z, other_y = (part.cuda() for part in batch(tree, 256, 128, seed=1))
    y //= 2
    step, side, graph = training_step(kernels, tree, z, y), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    with torch.cuda.graph(graph, stream=side):
        gradient = step()
    z.detach().copy_(other_z)
    y.copy_(other_y)
    graph.replay()
    assert torch.equal(gradient, training_step(kernels, tree, other_z, other_y)())


def test_reduce_overhead_mode(kernels):
    tree = LabelTree.builtin("cifar100")
    z, y = (part.cuda() for part in batch(tree, 256, 128))

    def loss(z):
        return hyp_cpcc(z, y, tree, backend=kernels.backend)

    compiled = torch.compile(loss, fullgraph=True, mode="reduce-overhead")
    for _ in range(3):
        assert_near(value_and_gradient(compiled, z)[1], value_and_gradient(loss, z)[1])


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_tensor_on_another_gpu(kernels):
    tree = LabelTree.builtin("cifar100")
    assert_matches(kernels._replace(device="cuda:1"), *batch(tree, 100, 16), tree)
    assert torch.cuda.current_device() == 0


def test_a_bad_label_trips_the_device_assertion(kernels):
    program = f"""
import torch, hypstructure_ext as hyp
z, y = torch.randn(20, 4).cuda(), torch.arange(20).cuda()
hyp.hyp_cpcc(z, y, hyp.LabelTree.builtin("cifar10"), backend={kernels.backend!r}).item()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode != 0 and "device-side assert" in result.stderr
