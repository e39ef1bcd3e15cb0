"""No result, error or warning depends on the calls before it."""

import contextlib
import functools
import random
import warnings

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import safefft
from safefft import fft
from safefft._core import plans
from safefft.nn import functional

pytestmark = pytest.mark.usefixtures("backend")

# Few of each, and some that compare equal, so that calls often nearly repeat.
SIZES, HOPS, FLAGS = [8, 8, 8.0, 9, 0], [2, 2, 2.0, 1, True, 9], [True, False, 1]
NUMBERS, DIMS = [0.5, 2, 2.0, 2 + 0j, -1], [0, -1, -1.0, (0, 1), [1], (1.0,)]
EPS = [None, None, 0.0, 1, 1.0, -1.0]


def window(x, pick):
    return pick([torch.hann_window, torch.ones, torch.zeros])(pick([8, 8, 9]), dtype=x.real.dtype)


def framed(x, pick):
    options = {"window": window(x, pick), "center": pick(FLAGS), "normalized": pick(FLAGS)}
    return {"n_fft": pick(SIZES), "hop_length": pick(HOPS), **options}


CALLS = [
    lambda x, pick: pick([safefft.abs, safefft.angle, safefft.sqrt, safefft.log])(x, eps=pick(EPS)),
    lambda x, pick: pick([safefft.pow, safefft.abs_pow])(x, pick(NUMBERS), eps=pick(EPS)),
    lambda x, pick: pick([safefft.div, safefft.hypot])(
        x, pick([x, x[:1], x[..., :2], 2, x.double])
    ),
    lambda x, pick: safefft.abs(x).clamp_(max=pick([1, 2])),
    lambda x, pick: safefft.linalg.vector_norm(x, pick(NUMBERS), pick(DIMS)),
    lambda x, pick: pick([fft.fft, fft.rfft, fft.irfft])(x, pick(SIZES), chop=pick(FLAGS)),
    lambda x, pick: pick([fft.fftn, fft.rfftn, fft.dctn])(x, s=(pick(SIZES),), dim=pick(DIMS)),
    lambda x, pick: safefft.stft(x, **framed(x, pick), pad_mode=pick(["reflect", "constant", ""])),
    lambda x, pick: safefft.istft(
        x.mT[:5] + 0j, **framed(x, pick), length=pick([None, 2, 2.0, 20])
    ),
    lambda x, pick: functional.spectrogram(
        x, 0, window(x, pick), 8, pick(HOPS), 8, pick(NUMBERS), False
    ),
    lambda x, pick: functional.phase_loss(x, x.detach().flip(0), pick(SIZES), pick(HOPS)),
    lambda x, pick: functional.multi_resolution_stft_loss(
        x,
        x.detach().flip(0),
        [pick(SIZES)],
        [pick(HOPS)],
        [8],
        w_sc=pick([0, 1]),
        lengths=pick([None, [9] * 3, [99] * 3]),
    ),
]
VIEWS = [lambda x: x, lambda x: x.mT.contiguous().mT, torch.conj, torch._neg_view]
MODES = [
    *[contextlib.nullcontext] * 3,
    *(torch.no_grad, torch.inference_mode, functools.partial(torch.autocast, "cpu")),
    functools.partial(FakeTensorMode, allow_non_fake_inputs=True),
]


def outcome(seed):
    """The call of this seed: its value and gradient, or its error; and its warnings."""
    pick = random.Random(seed).choice
    torch.manual_seed(seed)
    dtype = pick([torch.float32] * 3 + [torch.float64, torch.complex64, torch.bfloat16])
    x = pick(VIEWS)(torch.randn(3, pick([16, 17]), dtype=dtype)).requires_grad_(pick(FLAGS) == 1)
    with warnings.catch_warnings(record=True) as caught, pick(MODES)() as mode:
        warnings.simplefilter("always")
        try:
            y = pick(CALLS)(x, pick)
            found = [y, *torch.autograd.grad(y.real.sum(), x)] if y.requires_grad else [y]
            is_fake = isinstance(mode, FakeTensorMode)
            result = [(t.dtype, t.shape, t.stride(), is_fake or repr(t.tolist())) for t in found]
        except (TypeError, ValueError, RuntimeError) as error:
            result = repr(error)
    return result, [str(w.message) for w in caught if w.filename == __file__]


def test_random_sequences():
    alone = {}
    for seed in range(1200):
        plans.forget()
        alone[seed] = outcome(seed)
    assert 300 < sum(isinstance(result, str) for result, _ in alone.values()) < 900
    assert any(warned for _, warned in alone.values())
    for seed in random.Random(0).choices(list(alone), k=1200):
        assert outcome(seed) == alone[seed], seed
