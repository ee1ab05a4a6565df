"""The update rule: orthogonalised momentum for hidden layers, Adam for the rest, and a moving average."""

from typing import Any

import torch
from torch import Tensor

from likelynet.tabular.fitting.dropout import quickest_type
from likelynet.tabular.fitting.monotone import Signs
from likelynet.tabular.fitting.plan import TrainingPlan
from likelynet.tabular.network import Ensemble

_MOMENTUM, _SQUARES, _AVERAGE = 0.85, 0.95, 0.98
_DECAY = 0.1
_WARM_UP = 60
_OUTPUT_PACE, _GATE_PACE = 0.6, 10.0
_GATE_PULL, _LOWEST_GATE = 0.1, 0.02


def orthogonalised(matrices: Tensor) -> Tensor:
    """Each matrix with its singular values brought near 1, by the iteration of Jordan et al.'s Muon (2024)."""
    x = matrices.mT if (tall := matrices.shape[1] > matrices.shape[2]) else matrices
    x = x / (torch.linalg.vector_norm(x, dim=(1, 2), keepdim=True) + 1e-20)
    x = x.to(quickest_type(x.device, x.numel() * x.shape[1]), memory_format=torch.contiguous_format)
    for step in range(4):
        gram = torch.bmm(x, x.mT)
        if not step:  # a closer bound on the largest singular value, so the smallest have less far to go
            bound = torch.linalg.vector_norm(gram, dim=(1, 2), keepdim=True) + 1e-20
            gram, x = gram.div_(bound), x.mul_(bound.rsqrt())
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return (x.mT if tall else x).float()


class Optimizer:
    """All of its state is in tensors, so that a step can be replayed as a CUDA graph, or saved and resumed."""

    def __init__(self, network: Ensemble, plan: TrainingPlan, signs: Signs | None = None) -> None:
        self.signs = signs
        first, *later, output = network.weights
        self.hidden: list[list[Any]] = [[first], later]  # layers of one shape are updated together
        self.others: list[Any] = [network.gates, output, *network.biases]
        self.parameters = list(network.parameters())
        self.averages = [parameter.detach().clone() for parameter in self.parameters]
        self.momenta = [torch.zeros_like(torch.cat(weights)) for weights in self.hidden]
        self.sizes = [parameter[0].numel() for parameter in self.others]
        self.moments = output.new_zeros(2, plan.members, sum(self.sizes))
        paces = [_GATE_PACE, _OUTPUT_PACE, *[1.0] * network.shape.depth, _OUTPUT_PACE]
        self.paces = torch.tensor(paces).repeat_interleave(torch.tensor(self.sizes)).to(output.device)
        step = torch.arange(1.0, plan.steps + 1, device=output.device)
        warm_up = min(_WARM_UP, plan.steps / 6)
        rate = plan.rate * torch.minimum(step / warm_up, (plan.steps + 1 - step) / (plan.steps + 1 - warm_up))
        unbiased = (1 - _SQUARES**step).sqrt() / (1 - _MOMENTUM**step)
        blend = (4 / (step + 3)).clamp(min=1 - _AVERAGE)
        self.schedule = torch.stack([rate, rate * unbiased, 1 - _DECAY * rate, blend], -1)
        self.count = torch.zeros(1, dtype=torch.int64, device=output.device)

    @property
    def state(self) -> list[Tensor]:
        return [*self.parameters, *self.averages, *self.momenta, self.moments, self.count]

    @torch.no_grad()
    def step(self) -> None:
        rate, adam_rate, kept, blend = self.schedule.index_select(0, self.count)[0]
        self.count.add_(1)
        if self.signs:
            self.signs.before_step()
        for weights, momentum in zip(self.hidden, self.momenta, strict=True):
            gradient = torch.cat([weight.grad for weight in weights])
            momentum.lerp_(gradient, 1 - _MOMENTUM)
            updates = orthogonalised(gradient.lerp_(momentum, _MOMENTUM)).chunk(len(weights))
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(kept).addcmul_(update, rate, value=-0.2 * max(weight.shape[1:]) ** 0.5)
        gradient = torch.cat([parameter.grad.flatten(1) for parameter in self.others], 1)
        mean, square = self.moments
        mean.lerp_(gradient, 1 - _MOMENTUM)
        square.lerp_(gradient.square_(), 1 - _SQUARES)
        size = square.sqrt()
        # Gates mostly share one step size, so a feature with a larger gradient opens its gate sooner, and a
        # steady pull closes those of features that do not help.
        gates = self.sizes[0]
        size[:, :gates].lerp_(square[:, :gates].mean(1, keepdim=True).sqrt_(), 0.7)
        updates = (mean / size.add_(1e-12)).mul_(self.paces * adam_rate).split(self.sizes, 1)
        torch._foreach_sub_(
            self.others, [update.view_as(p) for update, p in zip(updates, self.others, strict=True)]
        )
        self.others[0].sub_(rate, alpha=_GATE_PACE * _GATE_PULL).clamp_(min=_LOWEST_GATE)
        if self.signs:
            self.signs.after_step()
        for average, parameter in zip(self.averages, self.parameters, strict=True):
            average.lerp_(parameter, blend)
            parameter.grad = None
