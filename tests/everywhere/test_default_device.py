"""A call follows the device of its inputs. A tensor that it made on the default device would be
on the wrong one, and here would have no values."""

import pytest
import torch

import safefft
from safefft._core import plans
from safefft.testing import assert_safe

from ..cuda.public import EACH_NAME, step_of


@pytest.mark.parametrize("name", [name for name in EACH_NAME if not name.endswith("fftfreq")])
def test_every_public_call(name, backend):
    step = step_of(name, 100)
    expected = step()
    plans.forget()
    with torch.device("meta"):
        got = step()
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


def test_assert_safe():
    z = torch.tensor([3 + 4j, 0.3j])
    with torch.device("meta"):
        assert_safe(safefft.angle, z)
        assert_safe(lambda z, unused: z * 2, z, z)
        with pytest.raises(AssertionError, match=r"gradcheck: input 0 at index \(0,\)") as caught:
            assert_safe(lambda z: z * z.detach(), z)
    assert "raised" not in str(caught.value)


def test_a_learned_window_is_made_where_other_weights_are():
    with torch.device("meta"):
        layer = safefft.nn.Spectrogram(window_fn=lambda n: torch.nn.Parameter(torch.rand(n)))
    assert layer.window.is_meta
