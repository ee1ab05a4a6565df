"""Learn an action between 0 and 1 by policy gradient. An entropy bonus keeps the policy exploring."""

import torch
from torch import nn

import likelynet as ln


def best_action(state):
    return 0.5 + 0.35 * torch.sin(2 * state[:, 0])


def train(bonus):
    torch.manual_seed(0)
    body, head = nn.Sequential(nn.Linear(1, 32), nn.Tanh()), ln.Head(32, "beta")
    optimizer = torch.optim.Adam([*body.parameters(), *head.parameters()], lr=0.02)
    for _ in range(300):
        state = 2 * torch.rand(256, 1) - 1
        policy = head.distribution(body(state))
        action = policy.sample()
        reward = -(action - best_action(state)).abs()
        objective = policy.log_prob(action) * (reward - reward.mean()) + bonus * policy.entropy()
        optimizer.zero_grad()
        (-objective.mean()).backward()
        optimizer.step()
    return (policy.mode - best_action(state)).abs().mean().item(), policy.stddev.mean().item()


error, spread = train(bonus=0.05)
_, greedy_spread = train(bonus=0.0)
print(f"The likeliest action is within {error:.3f} of the best.")
print(f"Actions vary by {spread:.3f} with the bonus, and by {greedy_spread:.3f} without.")
