"""What a training loop expects of any module."""

import copy
import multiprocessing
import pickle

import pytest
import torch
from torch.utils.checkpoint import checkpoint

import oracle
from hypstructure_ext import HypStructureLoss, LabelTree, hyp_cpcc, poincare_distances
from oracle import assert_near, batch, random_tree, value_and_gradient

TREE = random_tree(0)
Z, Y = batch(TREE, 30, 8, norm=2.0)
EXPECTED = value_and_gradient(lambda z: oracle.cpcc(z, Y, TREE), Z.double())


def loss_on(kernels, tree=TREE):
    return lambda z: hyp_cpcc(z, Y.to(kernels.device), tree, backend=kernels.backend)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_changes_nothing(kernels, dtype):
    with torch.autocast(kernels.device, dtype):
        value, gradient = value_and_gradient(loss_on(kernels), Z.to(kernels.device))
    assert value.dtype == torch.float32
    assert_near(value, EXPECTED[0], 1e-6)
    assert_near(gradient, EXPECTED[1], 1e-6)


def test_grad_scaler_skips_a_step_on_a_feature_that_is_not_finite(kernels):
    weight = torch.ones(8, device=kernels.device, requires_grad=True)
    optimizer, scaler = torch.optim.SGD([weight], 0.1), torch.amp.GradScaler(kernels.device, init_scale=1024)
    for overflow in (1e6, 1.0):
        optimizer.zero_grad()
        scaler.scale(loss_on(kernels)((overflow * weight * Z.to(kernels.device)).half())).backward()
        scaler.step(optimizer)
        scaler.update()
        assert scaler.get_scale() == 512 and bool((weight == 1).all()) == (overflow > 1)


def test_a_first_call_in_inference_mode(kernels):
    loss = loss_on(kernels, random_tree(0))
    with torch.inference_mode():
        assert_near(loss(Z.to(kernels.device)), EXPECTED[0])
    assert_near(value_and_gradient(loss, Z.to(kernels.device))[1], EXPECTED[1])


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(kernels, reentrant):
    z = Z.to(kernels.device, copy=True).requires_grad_()
    checkpoint(loss_on(kernels), z, use_reentrant=reentrant).backward()
    assert_near(z.grad, EXPECTED[1])


def test_torch_func_grad(kernels):
    gradient, value = torch.func.grad_and_value(loss_on(kernels))(Z.to(kernels.device))
    assert_near(value, EXPECTED[0])
    assert_near(gradient, EXPECTED[1])


def test_functional_call_reaches_the_learnt_curvature():
    module = HypStructureLoss(TREE, c=0.5, learn_c=True)
    found = torch.func.grad(lambda state: torch.func.functional_call(module, state, (Z, Y)))(
        dict(module.named_parameters())
    )
    c = torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    (expected,) = torch.autograd.grad(
        0.01 * oracle.center(Z.double(), c=c) - oracle.cpcc(Z.double(), Y, TREE, c=c), c
    )
    assert_near(found["log_c"], c * expected)


def test_backward_twice_and_after_another_forward(kernels):
    z = Z.to(kernels.device, copy=True).requires_grad_()
    value = loss_on(kernels)(z)
    loss_on(kernels)(z.flip(0))
    for factor in (2.0, -3.0):
        assert_near(torch.autograd.grad(factor * value, z, retain_graph=True)[0], factor * EXPECTED[1])


def test_features_changed_in_place_before_the_backward_pass_are_an_error():
    z = Z.clone().requires_grad_() * 1
    value = hyp_cpcc(z, Y, TREE)
    z += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        value.backward()


def test_a_second_derivative_is_refused(kernels):
    z = Z.to(kernels.device, copy=True).requires_grad_()
    for loss in (loss_on(kernels), lambda z: poincare_distances(z / 9, backend=kernels.backend).sum()):
        (gradient,) = torch.autograd.grad(loss(z) + z.pow(3).sum(), z, create_graph=True)
        assert_near(gradient, value_and_gradient(loss, z)[1] + 3 * Z**2)
        with pytest.raises(RuntimeError, match="no second derivative"):
            gradient.sum().backward()
        with pytest.raises(RuntimeError, match="no second derivative"):
            torch.func.grad(lambda z, loss=loss: torch.func.grad(loss)(z).square().sum())(z.detach())


def test_forward_mode_is_refused():
    with torch.autograd.forward_ad.dual_level(), pytest.raises(NotImplementedError):
        hyp_cpcc(torch.autograd.forward_ad.make_dual(Z, Z), Y, TREE)


@pytest.mark.parametrize(
    "options", [{"learn_c": True, "c": 0.5}, {"c": torch.nn.Parameter(torch.tensor(0.5))}]
)
def test_copies_and_state_dict(options):
    module = HypStructureLoss(copy.copy(TREE), alpha=0.5, **options)
    expected = module(Z, Y)
    assert len(list(module.parameters())) == 1
    restored = HypStructureLoss(TREE, alpha=0.5, **copy.deepcopy(options))
    torch.nn.init.ones_(*restored.parameters())
    restored.load_state_dict(module.state_dict())
    copies = [
        copy.deepcopy(module),
        pickle.loads(pickle.dumps(module)),
        restored,
        copy.deepcopy(module).double(),
    ]
    assert "alpha=0.5" in repr(module) and "c=0.5" in repr(module) and "LabelTree" in repr(module)
    del module
    for other in copies:
        assert_near(other(Z, Y), expected, 1e-6)


def test_the_logged_terms_hold_no_graph():
    module = HypStructureLoss(TREE)
    assert module.last_cpcc is None
    module(Z.clone().requires_grad_(), Y)
    assert not module.last_cpcc.requires_grad and not module.last_center.requires_grad


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_in_a_worker_after_the_parent_has_used_its_threads(method):
    tree = LabelTree.builtin("cifar100")
    module, (z, y) = HypStructureLoss(tree), batch(tree, 512, 256)
    expected = module(z, y)
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(module, (z, y)).get(timeout=120) == expected


def test_a_short_run_has_the_same_loss_curve_on_the_kernels_as_on_the_reference():
    tree = LabelTree.builtin("cifar100")
    x, y = batch(tree, 256, 24)
    curves = []
    for backend in ("cpu", "torch"):
        torch.manual_seed(0)
        model, loss = torch.nn.Linear(24, 64), HypStructureLoss(tree, backend=backend)
        optimizer = torch.optim.SGD(model.parameters(), 0.5, momentum=0.9)

        def step(model=model, loss=loss, optimizer=optimizer):
            optimizer.zero_grad()
            value = loss(model(x / 20), y)
            value.backward()
            return value

        curves.append(torch.stack([optimizer.step(step).detach() for _ in range(30)]))
    assert curves[0][-1] < 0.7 * curves[0][0]
    assert_near(*curves, 1e-5)
