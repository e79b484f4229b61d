"""What each of three gloo processes checks, for test_distributed.py."""

import copy
import os
from datetime import timedelta
from unittest import mock

import torch
import torch.distributed as dist

import oracle
from hypstructure_ext import (
    CPCCAccumulator,
    HypStructureLoss,
    LabelTree,
    backend_report,
    hyp_center,
    hyp_cpcc,
)
from oracle import assert_near, batch, mixup, random_tree

SMALL = random_tree(0)
LARGE = LabelTree.from_paths([(f"{k // 400}", f"{k // 20}", f"{k}") for k in range(1200)])
SHARES = [19, 0, 7]  # uneven, and one rank has no rows


def mine(rows):
    return rows.split(SHARES)[dist.get_rank()]


class Model(torch.nn.Module):
    def __init__(self, tree, backend):
        super().__init__()
        torch.manual_seed(0)
        self.encoder = torch.nn.Linear(6, 5)
        self.loss = HypStructureLoss(
            tree, 0.7, 0.3, c=0.6, learn_c=True, group=dist.group.WORLD, backend=backend
        )

    def forward(self, x, y):
        return self.loss(self.encoder(x), y)


def ddp_gives_the_one_process_gradient(tree, backend, soft, compiled=False):
    x, y = batch(tree, sum(SHARES), 6, norm=3.0)
    y = mixup(y, tree.num_classes) if soft else y
    model = Model(tree, backend)
    whole = copy.deepcopy(model).double()
    z, c = whole.encoder(x.double()), whole.loss.log_c.exp()
    expected = 0.7 * (1 - oracle.cpcc(z, y, tree, c=c)) + 0.3 * oracle.center(z, c=c)
    expected.backward()
    if compiled:
        model.compile(fullgraph=True, backend="aot_eager")
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    loss = parallel(mine(x), mine(y))
    loss.backward()
    assert_near(loss, expected)
    for ours, theirs in zip(model.parameters(), whole.parameters(), strict=True):
        assert_near(ours.grad, theirs.grad)


def messages_are_as_documented():
    for tree in (SMALL, LARGE):
        z, y = batch(tree, sum(SHARES), 6)
        with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as spy:
            hyp_cpcc(mine(z).requires_grad_(), mine(y), tree, group=dist.group.WORLD).backward()
        expected = (
            [8 * tree.num_classes * (6 + 2)] if tree is SMALL else [8 * 1200, 8 * len(y.unique()) * (6 + 1)]
        )
        assert [call.args[0].nbytes for call in spy.call_args_list] == expected


def the_rest_agrees_across_ranks():
    world = dist.group.WORLD
    for tree in (SMALL, LARGE):
        z, y = batch(tree, sum(SHARES), 6)
        accumulator = CPCCAccumulator(tree, group=world)
        accumulator.update(mine(z), mine(y))
        for _ in range(2):
            assert_near(accumulator.compute(), oracle.cpcc(z.double(), y, tree))
        assert hyp_cpcc(z[:0], y[:0], tree, group=world) == 0
        assert_near(hyp_center(mine(z), group=world), oracle.center(z.double()))
        z[0, 0] = torch.inf
        value, gradient = oracle.value_and_gradient(
            lambda z, y=y, tree=tree: hyp_cpcc(z, mine(y), tree, group=world), mine(z)
        )
        assert value.isnan() and gradient.isnan().all()


def main(rank, store):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", timedelta(minutes=5), len(SHARES), rank)
    for tree in (SMALL, LARGE):
        for backend in ("cpu", "torch", *["triton"] * (backend_report()["triton"] == "works on cpu")):
            ddp_gives_the_one_process_gradient(tree, backend, soft=False)
        ddp_gives_the_one_process_gradient(tree, "cpu", soft=True)
        ddp_gives_the_one_process_gradient(tree, "cpu", soft=False, compiled=True)
    messages_are_as_documented()
    the_rest_agrees_across_ranks()
    dist.barrier()
    os._exit(0)  # torch keeps gloo's threads alive, and they may abort an orderly exit
