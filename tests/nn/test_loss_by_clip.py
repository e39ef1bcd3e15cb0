"""`reduction="clip"`: each clip's loss, as it would be alone."""

import math

import pytest
import torch

from safefft import nn

from .catalog import LOSSES, assert_near, signals, with_gradients
from .test_loss_gradients import route  # noqa: F401 (a fixture)

NAMES = [name for name in LOSSES if "Focal" not in name]


def by_clip(name):
    loss = LOSSES[name].build()
    getattr(loss, "mrstft", loss).reduction = "clip"
    return loss


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("is_padded", [False, True])
def test_each_clip_is_as_it_would_be_alone(name, is_padded):
    """Spectral convergence too, beside clips that are far louder, silent or NaN."""
    case, levels = LOSSES[name], torch.tensor([1, 1e-3, 1e140, 0, math.nan, 1], dtype=torch.float64)
    x, y = (case.shape(s * levels[:, None])[0] for s in signals(6, dtype=torch.float64))
    ends = [x.shape[-1] - (2 * i if is_padded else 0) for i in (0, 1, 2, 3, 4, 1)]
    loss, alone, lengths = by_clip(name), case.build(), torch.tensor(ends).view(2, 3)
    losses = loss(
        *[s.unflatten(0, (2, 3)) for s in (x.requires_grad_(), y)], lengths if is_padded else None
    )
    assert losses.shape == (2, 3)
    (grad,) = torch.autograd.grad(losses.flatten(), x, torch.arange(1.0, 7))
    assert losses[1, 1].isnan()
    for i in 0, 1, 2, 3, 5:
        a, b = x[i, ..., : ends[i]], y[i, ..., : ends[i]]
        expected = torch.autograd.functional.vjp(lambda a, b=b: alone(a, b), a)
        assert_near([losses.flatten()[i], grad[i, ..., : ends[i]] / (i + 1)], expected, 1e-10)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("options", [{"output": "full"}, {"w_phs": 0.1, "output": "full"}, {}])
def test_a_huge_clip_does_not_drown_the_convergence_of_another(options):
    def terms(reduction, x, y):
        weights = {"w_lin_mag": 1, "w_complex": 1}
        result = nn.STFTLoss(32, 8, 21, reduction=reduction, **weights, **options)(x, y)
        return [t for t in (result if options else [result]) if torch.is_tensor(t)]

    x, y = (s * torch.tensor([[1e-2], [1e35]]) for s in signals())
    for i in 0, 1:
        assert_near([t[i] for t in terms("clip", x, y)], terms("mean", x[i], y[i]), 1e-5)


@pytest.mark.parametrize("name", NAMES)
def test_shapes(name):
    loss, (x, y) = by_clip(name), (LOSSES[name].shape(s)[0] for s in signals())
    assert loss(x[0], y[0]).shape == ()
    assert loss(x[:0], y[:0]).shape == (0,)
    assert loss(x.to("meta"), y.to("meta")).shape == (2,)
    assert loss(x, y, [0, 9])[0] == 0


@pytest.mark.parametrize(
    "name",
    [
        "STFTLoss, whole",
        pytest.param("MultiResolutionSTFTLoss, complex", marks=pytest.mark.release),
    ],
)
def test_under_transforms(name):
    loss, (x, y) = by_clip(name), (s.clone() for s in signals(3, dtype=torch.float64))
    expected = with_gradients(loss, x, y)
    exported = torch.export.export(loss, (x, y)).module()
    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
    for call in exported, compiled, torch.func.vmap(loss):
        assert_near(with_gradients(call, x, y), expected, 1e-10)
    torch.compiler.reset()


def test_an_unknown_reduction_is_refused():
    for build in nn.PhaseLoss, nn.STFTLoss, lambda **given: nn.MultiScaleMelLoss(8000, **given):
        with pytest.raises(ValueError, match=r"reduction must be one of.*clip"):
            build(reduction="max")
