"""SI-SDR and SNR, against auraloss in float64 and against signals of a known ratio."""

import math

import pytest
import torch

from safefft import nn

from .catalog import assert_near, signals, with_gradients
from .test_losses import doubles

each = pytest.mark.parametrize("kind", [nn.SISDRLoss, nn.SNRLoss])


def peer(kind, *args, **options):
    return getattr(pytest.importorskip("auraloss").time, kind.__name__)(*args, **options)


@each
@pytest.mark.parametrize("zero_mean", [True, False])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(("eps", "same"), [(None, 0.0), (1e-8, 1e-8), (0.5, 0.5)])
def test_against_auraloss(kind, zero_mean, reduction, eps, same):
    noise, y = doubles(3, 2, 200)
    levels = torch.tensor([1e3, 1, 1e-5])[:, None, None]
    x, y = (0.3 * noise - y + 0.5) * levels, (y + 1) * levels
    got, expected = (
        with_gradients(loss, x, y)
        for loss in (kind(zero_mean, eps, reduction), peer(kind, zero_mean, same, reduction))
    )
    assert_near(got, expected, 1e-11)


@each
@pytest.mark.parametrize("level", [1e-30, 1e-6, 1, 1e20, 1e30])
def test_an_eps_gives_auralosss_value_on_silence_too(kind, level):
    x, y = (s * level for s in signals())
    for pair in (x, y), (x * 0, y), (x, y * 0), (x * 0, y * 0):
        value, *grads = with_gradients(kind(eps=1e-8), *pair)
        assert abs(value - peer(kind)(*[s.double() for s in pair])) < 1e-4  # dB
        assert all(grad.isfinite().all() for grad in grads)
    assert all(t.isfinite().all() for t in with_gradients(kind(eps=1e-8), y, y))


@each
@pytest.mark.parametrize("decibels", [-30, 0, 40, 80])
def test_float32_is_right_at_any_scale(kind, decibels, backend):
    noise, y = signals(samples=4000)
    x = y + noise * 10 ** (-decibels / 20)
    for level in 1e-30, 1e-20, 1e-5, 1, 1e19, 1e30:
        pair = x * level, y * level
        got = with_gradients(kind(reduction="clip"), *pair)
        exact = with_gradients(peer(kind, True, 0.0, "none"), *[s.double() for s in pair])
        torch.testing.assert_close(got[0].double(), exact[0], rtol=0, atol=1e-3)
        assert_near(got[1:], exact[1:], 5e-3 if decibels == 80 else 1e-4)


def test_si_sdr_ignores_the_scale_of_each_signal():
    noise, y = signals()
    loss, x = nn.SISDRLoss(), y + 0.1 * noise
    for a, b in (1e-30, 1e30), (-1e30, 1e-30), (3e38 / x.abs().max(), 1):
        assert_near(loss(x * a, y * b), loss(x, y), 1e-5)


@each
def test_the_clamp(kind):
    (_, y), loss = signals(), kind()
    for level in 1e-30, 1, 1e30:
        value, *grads = with_gradients(loss, y * level, y * level)
        assert value == -120
        assert not any(grad.any() for grad in grads)
    y, across = torch.tensor([[1.0, -1, 0, 0], [0, 0, 1, -1]], dtype=torch.float64)
    for decibels, expected in (-119, -119), (-121, -120), (119, 119), (121, 120), (600, 120):
        assert loss(y + across * 10 ** (decibels / 20), y).item() == pytest.approx(expected)


@each
@pytest.mark.parametrize("constant", [0, 0.3, -1e20])
def test_a_silent_target_is_left_out(kind, constant):
    x, y = signals(3, 1001)
    y[1:], x[2] = constant, 0
    for lengths in None, [1001, 777, 0]:
        value, *grads = with_gradients(lambda x, y, n=lengths: kind()(x, y, n), x, y)
        assert_near(value, peer(kind, eps=0.0)(x[0].double(), y[0].double()), 1e-5)
        assert not any(grad[1:].any() for grad in grads)
        assert_near([g[0] for g in grads], with_gradients(kind(), x[0], y[0])[1:], 1e-5)
    assert not any(t.any() for t in with_gradients(kind(), x[1:], y[1:]))


@each
def test_the_mean_is_over_the_clips_that_have_a_target(kind):
    y, across = torch.tensor([[1.0, -1, 0, 0], [0, 0, 1, -1]])
    x, y = (y + 0.1 * across).expand(2, 4), torch.stack([y, 0 * y])
    assert kind()(x, y).item() == kind(reduction="sum")(x, y).item() == pytest.approx(-20)
    assert kind(reduction="clip")(x, y).tolist() == pytest.approx([-20, 0])
    assert kind(eps=1e-8)(x, y).item() == pytest.approx((-20 + 80) / 2)


@pytest.mark.parametrize("level", [1e-30, 1, 1e30])
def test_a_silent_output_scores_worst_and_is_pushed_towards_the_target(level):
    y = signals()[1][0] * level
    centred = y.double() - y.double().mean()
    slope = -20 / math.log(10) * centred / centred.square().sum()
    for loss, expected in (nn.SISDRLoss(), 120), (nn.SNRLoss(), 0):
        value, grad = torch.autograd.functional.vjp(lambda x, f=loss: f(x, y), y * 0)
        assert value.item() == pytest.approx(expected, abs=1e-5)
        assert_near(grad, slope, 1e-5)


@each
@pytest.mark.parametrize("eps", [None, 1e-8])
@pytest.mark.parametrize("bias", [0, 0.3])
def test_a_filter_that_starts_at_zero_learns(kind, eps, bias):
    x = torch.randn(2, 1, 400)
    y = torch.conv1d(x, torch.tensor([[[0.5, -0.3, 0.1]]]), padding=1) + 0.01 * torch.randn_like(x)
    weight, loss = torch.zeros(1, 1, 3, requires_grad=True), kind(eps=eps)
    optimizer = torch.optim.Adam([weight], 0.02)
    for _ in range(60):
        optimizer.zero_grad()
        value = loss(torch.conv1d(x, weight, padding=1) + bias, y)
        value.backward()
        optimizer.step()
    assert value < -20


@each
@pytest.mark.parametrize("level", [1e-33, 1e-38, 1e-42])
def test_gradients_stay_finite_among_the_subnormals(kind, level):
    noise, y = signals()
    for pair in ((y + 1e-5 * noise) * level, y * level), (noise * level, y), (noise, y * level):
        assert all(t.isfinite().all() for t in with_gradients(kind(), *pair))


SHAPES = [
    ((2, 3, 1), (2, 1, 4)),
    ((1, 3, 2), (4, 1, 2)),
    ((3,), (1,)),
    ((1, 2, 1, 2), (3, 2, 2, 1)),
]


@each
@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize("eps", [None, 0.5])
def test_a_table_of_pairs(kind, shapes, eps, backend):
    x, y = (torch.randn(*shape, 90, dtype=torch.float64) + 1 for shape in shapes)
    ours, theirs = kind(eps=eps, reduction="clip"), peer(kind, True, eps or 0.0, "none")
    expected = with_gradients(lambda x, y: theirs(*torch.broadcast_tensors(x, y)), x, y)
    assert_near(with_gradients(ours, x, y), expected, 1e-11)

    def one_by_one(x, y):
        rows = [t.flatten(0, -2) for t in torch.broadcast_tensors(x, y)]
        each = zip(*rows, lengths.flatten(), strict=True)
        return torch.stack([theirs(a[:n], b[:n]) for a, b, n in each]).view(lengths.shape)

    lengths = torch.randint(10, 81, expected[0].shape)
    expected = with_gradients(one_by_one, x, y)
    x[..., 80:] = y[..., 80:] = math.nan
    assert_near(with_gradients(lambda x, y: ours(x, y, lengths), x, y), expected, 1e-11)


@each
@pytest.mark.parametrize("eps", [None, 1e-3])
def test_the_soft_limit(kind, eps, backend):
    def formula(x, y):
        tiny = eps or 0
        if kind is nn.SISDRLoss:
            y = y * (x * y).sum(-1, keepdim=True) / (y.square().sum(-1, keepdim=True) + tiny)
        signal, noise = y.square().sum(-1), (x - y).square().sum(-1)
        return -10 * (signal / (noise + signal / 1000 + tiny) + tiny).log10()

    noise, y = doubles(3, 200)
    x, loss = y + noise * torch.tensor([[1], [0.03], [1e-4]]), kind(False, eps, "clip", sdr_max=30)
    assert_near(with_gradients(loss, x, y), with_gradients(formula, x, y), 1e-9)
    assert kind(sdr_max=30)(y, y).item() == pytest.approx(-30)


@each
@pytest.mark.parametrize("case", ["offset", "click", "long"])
def test_hard_clips_keep_their_digits(kind, case):
    noise, y = signals(samples=70000 if case == "long" else 3000)
    y = y + 300 * (case == "offset")
    y[:, 0] += 1e4 * (case == "click")
    x = y + 0.01 * noise
    exact = with_gradients(peer(kind, True, 0.0, "none"), x.double(), y.double())
    got = with_gradients(kind(reduction="clip"), x, y)
    torch.testing.assert_close(got[0].double(), exact[0], rtol=0, atol=1e-3)
    assert_near(got[1:], exact[1:], 1e-3)


@each
def test_bad_arguments(kind):
    x = torch.ones(99, 2)
    for call, message in (
        (lambda: kind(eps=-1), "eps must be"),
        (lambda: kind(reduction="max"), "reduction must be one of"),
        (lambda: kind()(x, x), "time must be the last dimension"),
        (lambda: kind()(x.T, x.T[0]), "one shape"),
        (lambda: kind()(x.T, x.T[:1]), 'pass reduction="clip"'),
        (lambda: kind(reduction="clip")(x.T[:, None], x.T), "one rank"),
        (lambda: kind(reduction="clip")(x.T, x.T[:, :1]), "one rank and length"),
        (lambda: kind(reduction="clip")(x.T, x.T.repeat(2, 1)), r"got \(2, 99\) and \(4, 99\)"),
        (lambda: kind(sdr_max=math.nan), "sdr_max must be"),
        (lambda: kind()(x.T + 0j, x.T), "input must be real"),
        (lambda: kind()(x[:, :0], x[:, :0]), "must have samples"),
        (lambda: kind()(x.T, x.T, [5]), "does not match the leading dimensions"),
    ):
        with pytest.raises((ValueError, TypeError), match=message):
            call()
