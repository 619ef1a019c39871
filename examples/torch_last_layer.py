"""Train a network, then fit the posterior of its last layer and predict with it."""

import torch
from torch import nn
from torch.func import functional_call

import anygauss as ag

torch.manual_seed(0)
x = 4 * torch.rand(100, 1) - 2
y = torch.sin(2 * x) + 0.1 * torch.randn(100, 1)
body = nn.Sequential(nn.Linear(1, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh())
network = nn.Sequential(body, nn.Linear(16, 1))

optimiser = torch.optim.Adam(network.parameters(), lr=0.02)
for _ in range(300):
    optimiser.zero_grad()
    nn.functional.mse_loss(network(x), y).backward()
    optimiser.step()


def log_density(network, x, y):
    prior = -0.5 * sum(weights.square().sum() for weights in network[1].parameters())
    return prior - 0.5 * ((y - network(x)) / 0.1).square().sum()


body.requires_grad_(False)  # Frozen parameters stay as they are.
post = ag.fit(*ag.interop.from_torch(network, log_density, x, y), rng=0)

new_x = torch.tensor([[-4.0], [-1.0], [0.0], [1.0], [4.0]])
predicted = torch.vmap(lambda p: functional_call(network, p, new_x)[:, 0])(post.draws)
for point, draws in zip(new_x[:, 0], predicted.T, strict=True):
    print(f"f({point:4.1f}) = {draws.mean():5.2f} ± {draws.std():.2f}")
print(post.verdict)
