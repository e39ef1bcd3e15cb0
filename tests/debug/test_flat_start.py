"""A hologram from a flat phase, whose spectrum is 0 in all bins but one."""

import warnings
from contextlib import nullcontext

import pytest
import torch

import safefft

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def box(size, centred=False):
    """A bright square, with the energy of the field."""
    target, side = torch.zeros(size, size), size // 10 * 2 + 1
    target[:side, :side] = size / side
    shift = -(side // 2) if centred else size // 3
    return target.roll((shift, shift), (0, 1))


def error(phase, target, size=lambda z: z.abs()):
    return (size(torch.fft.fft2(torch.exp(1j * phase), norm="ortho")) - target).square().mean()


def trained(target, **options):
    phase = torch.zeros_like(target, requires_grad=True)
    optimizer = torch.optim.Adam([phase], 0.1)
    for _ in range(100):
        optimizer.zero_grad()
        (loss := error(phase, target, **options)).backward()
        optimizer.step()
    return loss.item()


@pytest.mark.parametrize(("size", "centred"), [(50, False), (50, True), (64, False), (64, True)])
def test_it_learns_under_chop(size, centred):
    with safefft.patch(chop=True):
        assert trained(box(size, centred)) < 0.15  # from 2


@pytest.mark.parametrize("size", [abs, lambda z: torch.abs(z), lambda z: z.absolute()])
def test_a_chopped_bin_learns_only_if_it_is_wanted_larger(size):
    x, wanted = torch.ones(50, requires_grad=True), torch.arange(26.0) % 2
    with safefft.patch(chop=True):
        sizes = size(torch.fft.rfft(x))
    (of_penalty,) = torch.autograd.grad(sizes[1:].sum(), x, retain_graph=True)
    assert not of_penalty.any()
    got = torch.autograd.grad((sizes - wanted).square().sum(), x)
    polar = safefft.to_polar(safefft.fft.rfft(x, chop=True)).magnitude
    torch.testing.assert_close(got, torch.autograd.grad((polar - wanted).square().sum(), x))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_abs_keeps_its_derivatives_elsewhere():
    z = torch.randn(2, 3, dtype=torch.complex128, requires_grad=True)
    with safefft.patch(chop=True):
        assert torch.autograd.gradcheck(lambda z: z.abs(), z, check_forward_ad=True)
        assert torch.autograd.gradgradcheck(lambda z: z.abs(), z, check_fwd_over_rev=True)
        slopes = torch.func.vmap(torch.func.grad(lambda z: -z.abs().mul_(2)))
        assert slopes(torch.tensor([0, 1j])).tolist() == [-2, -2j]
        compiled = torch.compile(lambda z: -z.abs(), fullgraph=True, backend="aot_eager")
        zero = torch.zeros(1, dtype=torch.complex64, requires_grad=True)
        assert torch.autograd.grad(compiled(zero), zero)[0] == -1


def said(step, context=nullcontext):
    with warnings.catch_warnings(record=True) as caught, context(), safefft.trace():
        warnings.simplefilter("always")
        step().backward()
    return [str(warning.message) for warning in caught]


@pytest.mark.parametrize(
    ("size", "chop"),
    [
        (lambda z: z.abs(), False),
        (lambda z: z.abs() ** 2, True),
        (lambda z: z.abs() ** 0.3, True),
        (lambda z: (z.real**2 + z.imag**2).sqrt(), True),
    ],
)
def test_the_tracer_names_the_stall(size, chop):
    phase, gain = torch.zeros(256, 256, requires_grad=True), torch.ones((), requires_grad=True)
    context = (lambda: safefft.patch(chop=True)) if chop else nullcontext
    (message,) = said(lambda: error(phase, gain * box(256), size), context)
    assert not phase.grad.any()
    assert "training stalls" in message
    assert "to_polar(z).magnitude" in message


def test_the_tracers_advice_ends_the_stall():
    def size(z):
        return safefft.to_polar(z).magnitude

    phase = torch.zeros(64, 64, requires_grad=True)
    assert not said(lambda: error(phase, box(64), size))
    assert not said(lambda: error(phase, box(64)), lambda: safefft.patch(chop=True))
    assert trained(box(64), size=size) < 0.15 < 1.9 < trained(box(64))


def test_zeros_that_stall_nothing_get_no_warning():
    x, unused = torch.zeros(64, 8), torch.ones((), requires_grad=True)
    x[0] = torch.randn(8)
    x.requires_grad_()
    assert not said(lambda: (torch.fft.fft(x).abs() - 1).square().sum() + 0 * unused)
    flat = torch.zeros(64, requires_grad=True)  # at the least of its penalty
    assert not said(lambda: torch.fft.fft(torch.exp(1j * flat)).abs().sum())
