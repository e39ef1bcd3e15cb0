"""The tracer warns of data under eps, and only where a gradient tapers."""

import warnings

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import safefft
from safefft.nn.functional import spectrogram

TAPERED = {
    "angle": lambda z, **eps: safefft.angle(z, **eps),
    "sgn": lambda z, **eps: safefft.sgn(z, **eps).real,
    "atan2": lambda z, **eps: safefft.atan2(z.abs(), z.real, **eps),
    "to_polar": lambda z, **eps: safefft.to_polar(z, **eps).phase,
    "with_magnitude": lambda z, **eps: safefft.with_magnitude(z, torch.ones(()), **eps).real,
    "abs_pow": lambda z, **eps: safefft.abs_pow(z, 0.3, **eps),
    "compress": lambda z, **eps: safefft.compress(z, 0.3, **eps).real,
    "log_abs": lambda z, **floor: safefft.log_abs(z, **floor),
    "sqrt": lambda z, **eps: safefft.sqrt(z.real**2 + z.imag**2, **eps),
    "pow": lambda z, **eps: safefft.pow(z.real**2 + z.imag**2, 0.3, **eps),
    "log": lambda z, **eps: safefft.log(z, **eps).real,
    "reciprocal": lambda z, **eps: safefft.reciprocal(z, **eps).real * 1e-20,
    "vector_norm": lambda z, **eps: safefft.linalg.vector_norm(z, 0.9, **eps),
    "div": lambda z, **eps: safefft.div(torch.ones(()) * 1e-20, z, **eps).real,
}


@pytest.mark.parametrize("name", TAPERED)
def test_the_taper_is_no_secret(name):
    z = torch.polar(torch.full((50,), 2e-20), torch.rand(50)).requires_grad_()
    padded = F.pad(z, (0, 100))[: 50 if name in ("log", "div", "reciprocal") else None]
    with pytest.warns(RuntimeWarning) as caught, safefft.trace():  # noqa: PT031
        for _ in range(2):
            TAPERED[name](padded).sum().backward(retain_graph=True)
    (warning,) = caught
    keyword = "floor" if name == "log_abs" else "eps"
    assert warning.filename == __file__
    assert f"safefft.{name}: 100% of the non-zero inputs lie under its {keyword}" in str(
        warning.message
    )
    assert "median size is 2e-20" in str(warning.message)
    assert f"pass {keyword}=1e-23" in str(warning.message)

    with warnings.catch_warnings(), safefft.trace():
        warnings.simplefilter("error")
        (1e-6 * TAPERED[name](padded, **{keyword: 1e-23})).sum().backward(retain_graph=True)
        (1e-6 * TAPERED[name](1e20 * padded)).sum().backward()


def test_the_taper_of_a_spectrogram_is_no_secret():
    x = (torch.randn(2, 200) * 1e-22).requires_grad_()
    with pytest.warns(RuntimeWarning, match="nn.Spectrogram: 100% of the"), safefft.trace():
        safefft.nn.Spectrogram(16, power=0.3)(x).sum().backward()


def test_the_taper_in_float16_is_no_secret():
    x = torch.full((3,), 1e-5, dtype=torch.float16, requires_grad=True)
    with pytest.warns(RuntimeWarning, match="safefft.atan2: 100%"), safefft.trace():
        safefft.atan2(x, x)


TINY = torch.full((32,), 1e-25j)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: safefft.div(x > 0, x.half()),
        lambda x: safefft.with_magnitude(x.half(), x > 0),
        lambda x: safefft.div(x, TINY),
        lambda x: safefft.atan2((x * 1e-5).half(), x < 0),  # whose gradient is 0 at any eps
        lambda x: safefft.with_magnitude(TINY, x),
        lambda x: safefft.linalg.vector_norm((x * 1e-5).half(), 0.5),
        lambda x: safefft.linalg.vector_norm(x * 1e-25, 0.5, dtype=torch.float64),
        lambda x: safefft.pow(x * 1e-40, x.double() / 2),
        lambda x: spectrogram(x * 1e-25, 0, torch.ones(8).double(), 8, 2, 8, 0.5, False),
        lambda x: spectrogram(TINY.imag, 0, None, 8, 2, 8, 0.5, False, filters=x[:5, None]),
    ],
)
def test_no_taper_warning_for_another_operand_or_precision(call):
    with safefft.trace():
        call(torch.ones(32, requires_grad=True))


@pytest.mark.filterwarnings("ignore:Anomaly")
def test_looking_for_a_taper_disturbs_no_checkpoint_or_anomaly_mode():
    def gradient():
        z = torch.full((4,), 1e-40j, requires_grad=True)
        with torch.autograd.detect_anomaly():
            checkpoint(lambda z: safefft.angle(z).sin(), z, use_reentrant=False).sum().backward()
        return z.grad

    with pytest.warns(RuntimeWarning, match="lie under its eps"), safefft.trace():
        traced = gradient()
    assert torch.equal(traced, gradient())


@pytest.mark.filterwarnings("error")
def test_no_taper_warning_where_nothing_tapers():
    x = torch.full((8,), 1e-20, requires_grad=True)
    with safefft.trace():
        safefft.angle(1j * x.detach())
        outputs = [
            safefft.log(x),
            safefft.abs(1j * x),
            safefft.abs_pow(x, 2),
            safefft.div(3e-20, x),
        ]
        (1e-6 * sum(outputs)).sum().backward()
    assert x.grad.tolist() == pytest.approx([1e14 - 3e14] * 8)
