"""`from_torch`."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.func import functional_call

import anygauss as ag
from anygauss.interop import from_torch

X = torch.tensor(np.random.default_rng(0).normal(size=(30, 2)), dtype=torch.float32)
Y = X @ torch.tensor([1.0, -2.0]) + 0.5


def log_density(module, x, y):
    prior = sum(p.square().sum() for p in module.parameters())
    return -(prior + (module(x)[:, 0] - y).square().sum()) / 2


def test_predictions_are_those_of_bayesian_linear_regression():
    layer, new = nn.Linear(2, 1), torch.tensor([[3.0, 1.0]])
    post = ag.fit(*from_torch(layer, log_density, X, Y), rng=0)
    assert post.draws["weight"].dtype == torch.float32
    predicted = torch.vmap(lambda p: functional_call(layer, p, new))(post.draws)
    design, point = np.c_[X, np.ones(30)], np.array([3.0, 1.0, 1.0])
    covariance = np.linalg.inv(design.T @ design + np.eye(3))
    sd = np.sqrt(point @ covariance @ point)
    mean = point @ covariance @ design.T @ Y.numpy()
    assert predicted.mean() == pytest.approx(mean, abs=0.15 * sd)
    assert predicted.std() == pytest.approx(sd, rel=0.1)


def test_frozen_parameters_buffers_and_the_module_are_unchanged():
    module = nn.Sequential(nn.BatchNorm1d(2).requires_grad_(False), nn.Linear(2, 1))
    before, weight = copy.deepcopy(module.state_dict()), module[1].weight
    mode = ag.map_estimate(*from_torch(module, log_density, X, Y))
    assert set(mode.position) == {"1.weight", "1.bias"}
    assert mode.position["1.bias"].item() == pytest.approx(
        Y.sum().item() / 31, abs=0.01
    )
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    assert module[1].weight is weight and weight.grad is None and module.training


def test_tied_weights_are_one_parameter():
    first, second = nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False)
    second.weight = first.weight
    target, init = from_torch(nn.Sequential(first, second), lambda m: m(torch.ones(1)))
    assert list(init) == ["0.weight"]
    assert target.log_density({"0.weight": torch.tensor([[3.0]])}) == 9


def test_a_parameter_may_be_an_angle():
    module = nn.ParameterDict({"phase": torch.tensor(0.0)})
    prior = torch.distributions.VonMises(3.0, 8.0)
    turn = {"phase": ag.constraints.periodic(-np.pi, np.pi)}
    adapted = from_torch(module, lambda m: prior.log_prob(m["phase"]), constraints=turn)
    assert ag.fit(*adapted, rng=0).log_evidence == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize(
    ("module", "error", "message"),
    [
        (log_density, TypeError, "must be an nn.Module"),
        (nn.Linear(2, 1).requires_grad_(False), ValueError, "no parameter"),
        (nn.LazyLinear(1), ValueError, "lazy"),
    ],
)
def test_refusals(module, error, message):
    with pytest.raises(error, match=message):
        from_torch(module, log_density, X, Y)


def test_an_unknown_parameter_is_named():
    target, init = from_torch(nn.Linear(2, 1), log_density, X, Y)
    with pytest.raises(KeyError, match="no parameter 'noise'"):
        ag.fit(target, init | {"noise": 1.0})
