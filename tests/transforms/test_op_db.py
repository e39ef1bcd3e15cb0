"""torch's own sample inputs and error inputs, from the installed package."""

import functools

import pytest
import torch

import safefft

from ..conftest import DEVICE
from ..table import evaluate

pytestmark = pytest.mark.filterwarnings("ignore")

NAMES = [f"fft.{name}" for name in torch.fft.__all__ if "fft" in name and "freq" not in name] + [
    *("stft", "istft", "abs", "angle", "sgn", "atan2", "hypot", "polar", "sqrt", "log", "div"),
    *("pow", "linalg.vector_norm", "nn.functional.normalize"),
]


@functools.cache
def infos():
    pytest.importorskip("expecttest")
    from torch.testing._internal.common_methods_invocations import op_db  # slow to import

    torch.backends.__allow_nonbracketed_mutation_flag = True  # the import freezes these settings
    return {info.name: info for info in reversed(op_db)}


def ours(name):
    return functools.reduce(getattr, name.split("."), safefft)


@pytest.mark.parametrize("name", NAMES)
def test_sample_inputs(name):
    info, compared = infos()[name], 0
    for dtype in (torch.float64, torch.complex128, torch.float32, torch.int64):
        if not info.supports_dtype(dtype, DEVICE.type):
            continue
        for sample in info.sample_inputs(DEVICE.type, dtype):

            def call(function, x, sample=sample):
                return function(x, *sample.args, **sample.kwargs)

            expected = call(info.op, sample.input)
            torch.testing.assert_close(
                call(ours(name), sample.input), expected, equal_nan=True, rtol=2e-5, atol=1e-4
            )
            compared += 1
            if dtype in (torch.float64, torch.complex128) and "ft" in name:
                grad = torch.randn_like(expected)
                got, stock = (
                    evaluate(functools.partial(call, function), [sample.input], grad)
                    for function in (ours(name), info.op)
                )
                torch.testing.assert_close(got, stock)
    assert compared


@pytest.mark.parametrize("name", [name for name in NAMES if "fft" in name and "shift" not in name])
def test_error_inputs(name):
    errors = list(infos()[name].error_inputs(DEVICE.type))
    assert errors
    for error in errors:
        sample = error.sample_input
        with pytest.raises(error.error_type, match=error.error_regex):
            ours(name)(sample.input, *sample.args, **sample.kwargs)
