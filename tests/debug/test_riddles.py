"""Failures from public bug reports, each explained by its line, its value and a fix."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import safefft

from .lines import blamed, fault_of, line, message_of


class PhaseBranch(nn.Module):
    def forward(self, x):
        spectrum = torch.fft.fftshift(torch.fft.fft2(x), dim=(-2, -1))
        phase = spectrum.angle()  # <angle>
        magnitude = spectrum.abs()
        return torch.fft.ifft2(torch.fft.ifftshift(magnitude * torch.exp(1j * phase), dim=(-2, -1)))


class Parallel(nn.Module):
    """Runs its branch on each half of the batch in a thread of its own, as DataParallel does."""

    def __init__(self, pool=None):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(()))
        self.branch = PhaseBranch()
        self.pool = pool

    def forward(self, x):
        halves = (self.gain * x).chunk(2)
        if self.pool:
            return torch.cat(list(self.pool.map(self.branch, halves))).real
        results = [None, None]

        def work(i):
            results[i] = self.branch(halves[i])

        threads = [threading.Thread(target=work, args=(i,)) for i in range(2)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        return torch.cat(results).real


@pytest.mark.parametrize("pooled", [False, True])
def test_one_tiny_bin_in_a_worker_thread(pooled):
    good, bad = torch.randn(2, 4, 1, 2, 2)
    # Faint stripes: their one bin, of 2e-25, is at (0, 1), which the shift moves to (1, 0).
    bad[3, 0] = 5e-26 * torch.tensor([[1.0, -1.0], [1.0, -1.0]])
    with ThreadPoolExecutor(2) as pool:
        pool.submit(int).result()  # its thread is older than the trace
        model = Parallel(pool if pooled else None)

        def train():
            for batch in (good, good, bad):
                (model(batch) - 1).square().mean().backward()

        error = fault_of(train)

    assert (error.op, error.direction) == ("angle", "backward")
    assert blamed(error) == line("angle")
    assert error.module == "Parallel.branch"
    assert (error.count, error.index) == (1, (1, 0, 1, 0))
    assert abs(error.value) == pytest.approx(2e-25, rel=1e-6, abs=0)
    assert "safefft.angle" in error.advice
    for words in ("spectrum.angle()", "(1, 0, 1, 0)", "size 2e-25", error.advice):
        assert words in str(error)


def test_the_power_is_blamed_and_not_what_follows():
    z = torch.tensor([3 + 4j, 0, 1j], requires_grad=True)

    def step():
        magnitude = abs(z)
        compressed = magnitude**0.3  # <power>
        (compressed * z).real.sum().backward()

    error = fault_of(step)
    assert (error.op, error.direction, blamed(error)) == ("pow", "backward", line("power"))
    assert (error.count, error.index, error.value) == (1, (1,), 0)
    assert "safefft.abs_pow(z, 0.3)" in error.advice


@pytest.mark.parametrize("backward", [True, False])
def test_dividing_by_a_zero_norm(backward):
    v = torch.tensor([[3.0, 4.0], [0.0, 0.0]], requires_grad=True)

    def step():
        unit = v / v.norm(dim=1, keepdim=True)  # <normalise>
        loss = (2 * unit).sum()
        if backward:
            loss.backward()

    error = fault_of(step)
    assert (error.op, error.direction, blamed(error)) == ("div", "forward", line("normalise"))
    assert (error.count, error.index, error.value) == (2, (1, 0), 0)
    assert error.advice.startswith("write safefft.nn.functional.normalize")
    assert v.grad is None


def test_nan_in_the_data():
    model, x = nn.Sequential(nn.Linear(3, 3), nn.Tanh()), torch.randn(2, 3)
    x[1, 2] = math.nan
    error = fault_of(lambda: model(x).sqrt().sum().backward())  # <data>
    assert (error.op, blamed(error), error.module) == (None, line("data"), "Sequential.0")
    assert (error.count, error.index) == (1, (1, 2))
    assert math.isnan(error.value)
    assert "NaN was already in the data" in str(error)
    assert "where it is loaded" in error.advice


def test_nan_in_a_weight():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 2))
    model[2].weight.data[1, 0] = math.nan
    error = fault_of(lambda: model(torch.randn(2, 3)).sum().backward())  # <weight>
    assert (error.op, blamed(error), error.index) == (None, line("weight"), (1, 0))
    assert math.isnan(error.value)
    assert "NaN was already in the parameter Sequential.2.weight" in str(error)
    assert "checkpoint" in error.advice


def test_dividing_a_spectrum_in_place():
    def step():
        spectrum = torch.fft.rfft(torch.randn(8, requires_grad=True))
        size = spectrum.abs() + 1e-9  # <saves>
        spectrum /= size  # <writes>
        spectrum.real.sum().backward()

    message = message_of(step)
    assert "modified by an inplace operation" in message
    assert "abs saved a tensor (complex64[5]) for its gradient, and div then overwrote" in message
    assert f"saved at {line('saves')}\n" in message
    assert f"overwritten at {line('writes')}\n" in message
    assert "x = x / y" in message


def test_saving_and_writing_on_one_line():
    def step():
        X = torch.fft.rfft(torch.randn(8, requires_grad=True))
        X /= X.abs() + 1e-9  # <both>
        X.real.sum().backward()

    message = message_of(step)
    assert f"saved at {line('both')}\n" in message
    assert f"overwritten at {line('both')}\n" in message


def test_a_buffer_overwritten_slice_by_slice():
    k = torch.randn(3, 4, 3, dtype=torch.complex64, requires_grad=True)

    def step():
        buffer = torch.zeros(3, 4, 4)
        for i in range(3):
            buffer[i] = torch.fft.irfft2(k[i], s=(4, 4))
        spectra = [torch.fft.rfft2(buffer[i]) for i in range(3)]  # <transform>
        for i in range(3):
            buffer[i] = torch.fft.irfft2(2 * spectra[i], s=(4, 4))  # <refill>
        buffer.sum().backward()

    message = message_of(step)
    assert "rfft2 saved a tensor (float32[4, 4])" in message
    assert f"saved at {line('transform')}\n" in message
    assert f"overwritten at {line('refill')}\n" in message
    assert "safefft.fft.rfft2, which does not save its input" in message


def scatter(t):
    t.scatter_(0, torch.tensor([1]), 0.0)  # <scatter>


def assign(t):
    t[1] = 0.0  # <assign>


@pytest.mark.parametrize("write", [scatter, assign])
@pytest.mark.parametrize("view", [False, True])
def test_writing_to_a_leaf(write, view):
    leaf = torch.ones(4, requires_grad=True)
    message = message_of(lambda: write(leaf[:2] if view else leaf))
    assert "is being used in an in-place operation" in message
    assert f"to {'a view of ' * view}a leaf that requires grad (float32[4])" in message
    assert f"at {line(write.__name__)}\n" in message
    assert "with torch.no_grad():" in message
    assert "t.clone()" in message


def test_masking_a_weight_outside_no_grad():
    class Pruned(nn.Linear):
        def forward(self, x):
            self.weight *= self.weight > 0  # <prune>
            return super().forward(x)

    message = message_of(lambda: Pruned(2, 2)(torch.ones(2)))
    assert "mul wrote in place to the parameter Pruned.weight" in message
    assert f"at {line('prune')} (in Pruned)" in message
    assert "w = weight * mask" in message


def test_the_fft_is_not_why_an_output_has_no_grad():
    first, second = nn.Conv2d(1, 1, 1), nn.Conv2d(1, 1, 1)
    with safefft.trace():
        output = second(torch.fft.irfft2(first(torch.randn(1, 1, 4, 3))))  # <output>
        output.sum().backward()

    answer = safefft.why_no_grad(output)
    assert f"not a leaf: it is the result of conv2d at {line('output')}" in answer
    assert "retain_grad()" in answer
    assert "has a gradient" in safefft.why_no_grad(first.weight)
