"""Train a network, then fit the posterior of its last layer and predict with it."""

import torch
from torch import nn
from torch.func import functional_call

import anygauss as ag

torch.manual_seed(0)
x = 4 * torch.rand(100, 1) - 2
y = torch.sin(2 * x) + 0.1 * torch.randn(100, 1)
body = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh())
head = nn.Linear(16, 1)

optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=0.02)
for _ in range(300):
    optimiser.zero_grad()
    nn.functional.mse_loss(head(body(x)), y).backward()
    optimiser.step()

new_x = torch.tensor([[-4.0], [-1.0], [0.0], [1.0], [4.0]])
with torch.no_grad():
    features, new_features = body(x), body(new_x)


def log_density(p):
    prior = -0.5 * sum(weights.square().sum() for weights in p["head"].values())
    fitted = functional_call(head, p["head"], features)
    return prior + torch.distributions.Normal(fitted, p["noise"]).log_prob(y).sum()


def predict(p):
    return functional_call(head, p["head"], new_features)[:, 0]


constraints = {"noise": ag.constraints.positive}
target = ag.Target(log_density, constraints=constraints, postprocess=predict)
post = ag.fit(target, {"head": dict(head.named_parameters()), "noise": 0.1}, rng=0)

for point, draws in zip(new_x[:, 0], post.draws.T, strict=True):
    print(f"f({point:4.1f}) = {draws.mean():5.2f} ± {draws.std():.2f}")
print(post.verdict)
