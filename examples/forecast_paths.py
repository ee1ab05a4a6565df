"""Forecast two weeks of daily sales by sampling paths, which gives an interval for their total too."""

import torch
from torch import nn

import likelynet as ln

torch.manual_seed(0)
counts, history, horizon = ln.family("negative_binomial"), 28, 14

# Simulated shops, each with a level that wanders and a weekly pattern.
days = torch.arange(100)
level = 2 + 0.7 * torch.randn(600, 1) + (0.04 * torch.randn(600, len(days))).cumsum(1)
sales = counts.distribution(counts.to_raw(mean=(level + 0.5 * (days % 7 >= 5)).exp(), size=10.0)).sample()
past, future = sales[:, :-horizon], sales[:, -horizon:]
body, head = nn.Sequential(nn.Linear(history, 32), nn.SiLU()), ln.Head(32, counts)


def next_day(window):
    """The network sees the window relative to its average, which then multiplies the mean as an exposure."""
    average = window.mean(-1) + 0.5
    return head.distribution(body(window / average.unsqueeze(-1) - 1), exposure=average)


windows = past.unfold(1, history + 1, 1).flatten(0, 1)
optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=0.01)
for _ in range(400):
    batch = windows[torch.randint(len(windows), (512,))]
    optimizer.zero_grad()
    (-next_day(batch[:, :-1]).log_prob(batch[:, -1]).mean()).backward()
    optimizer.step()

paths = past[:, -history:].expand(200, -1, -1)
with torch.no_grad():
    for _ in range(horizon):
        paths = torch.cat([paths[..., 1:], next_day(paths).sample().unsqueeze(-1)], -1)
lower, upper = paths[..., -horizon:].sum(-1).quantile(torch.tensor([0.05, 0.95]), 0)
coverage = ((lower <= future.sum(-1)) & (future.sum(-1) <= upper)).float().mean().item()
print(f"90% intervals for the two weeks' total hold it for {coverage:.0%} of the shops.")
