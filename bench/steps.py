"""Builds the steps that the benchmarks time."""

import torch


class MaskNetwork(torch.nn.Module):
    def __init__(self, bins, width):
        super().__init__()
        self.gru = torch.nn.GRU(bins, width, batch_first=True)
        self.out = torch.nn.Linear(width, bins)

    def forward(self, features):  # (batch, bins, frames) to the same
        return self.out(self.gru(features.mT)[0]).sigmoid().mT


def training_step(function, *inputs, weights=()):
    """A forward and a backward pass, with a dense incoming gradient made beforehand."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    results = function(*leaves)
    results = results if isinstance(results, tuple) else (results,)
    grads, wanted = [torch.randn_like(result) for result in results], [*leaves, *weights]
    return lambda: torch.autograd.grad(function(*leaves), wanted, grads)


def copy_step(function, *inputs):
    """A plain copy of as many bytes as `training_step` must read and write."""
    results = function(*inputs)
    results = results if isinstance(results, tuple) else (results,)
    # Inputs are read twice and their gradients written; results are written and theirs read.
    moved = 3 * sum(x.nbytes for x in inputs) + 2 * sum(y.nbytes for y in results)
    source = torch.ones(moved // 8, dtype=torch.float32, device=inputs[0].device)
    target = torch.empty_like(source)
    return lambda: target.copy_(source)


def func_step(function, x):
    grad = torch.randn_like(function(x))
    gradient = torch.func.grad(lambda x: function(x).dot(grad))
    return lambda: gradient(x)


def penalty_step(function, x):
    """Forward, backward, and backward through that backward, as in a gradient penalty."""
    x = x.detach().requires_grad_()
    grad, second = torch.randn_like(function(x)), torch.randn_like(x)

    def step():
        first = torch.autograd.grad(function(x), x, grad, create_graph=True)
        return torch.autograd.grad(first, x, second)

    return step
