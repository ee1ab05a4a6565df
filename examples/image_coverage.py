"""A convolutional network with a Beta head: what share of a noisy picture does a disc cover, and how surely?"""

import torch
from torch import nn

import likelynet as ln


def pictures(count, side=16):
    """Simulated. Each has its own amount of noise, which the network is not told."""
    radius, centre, noise = (
        1.5 + 5 * torch.rand(count, 1, 1),
        5 + 6 * torch.rand(2, count, 1, 1),
        1.5 * torch.rand(count, 1, 1),
    )
    y, x = torch.meshgrid(torch.arange(side), torch.arange(side), indexing="ij")
    disc = torch.sigmoid(2 * (radius - torch.hypot(x - centre[0], y - centre[1])))
    return (disc + noise * torch.randn_like(disc)).unsqueeze(1), disc.mean((1, 2)), noise.flatten()


torch.manual_seed(0)
head = ln.Head(32, "beta").initialize(pictures(1000)[1])
layers = [
    nn.Conv2d(1, 16, 4, 2),
    nn.ReLU(),
    nn.Conv2d(16, 32, 3, 2),
    nn.ReLU(),
    nn.AdaptiveAvgPool2d(1),
    nn.Flatten(),
]
network = nn.Sequential(*layers, head)
optimizer = torch.optim.Adam(network.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=600)
for _ in range(600):
    batch, share, _ = pictures(128)
    ln.nll("beta", network(batch), share).backward()
    optimizer.step()
    optimizer.zero_grad()
    schedule.step()

batch, share, noise = pictures(2000)
with torch.no_grad():
    lower, upper = head.family.distribution(network(batch)).interval(0.9)
coverage = ((lower < share) & (share < upper)).float().mean().item()
clear, noisy = ((upper - lower)[rows].mean().item() for rows in (noise < 0.5, noise > 1))
print(
    f"90% intervals covered {coverage:.0%}; they are {clear:.3f} wide on clear pictures and {noisy:.3f} on noisy ones."
)
