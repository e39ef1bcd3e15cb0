"""The compiler's option that splits complex tensors into real ones."""

import pytest
import torch
import torch._functorch.config as config

import safefft

from ..table import evaluate

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.skipif(not hasattr(config, "enable_complex_wrapper"), reason="this torch lacks it"),
]


class Model(torch.nn.Module):
    """Ops that take complex tensors, give them, or both."""

    def __init__(self):
        super().__init__()
        self.loss = safefft.nn.PhaseLoss(16, 4)

    def forward(self, z):
        magnitude, phase = safefft.to_polar(safefft.fft.fft(z.conj()) * 2j)
        z = safefft.sqrt(safefft.polar(magnitude, phase / 2))
        window = torch.hann_window(16, dtype=torch.float64)
        spectrum = safefft.stft(safefft.fft.irfft(z), 16, 4, window=window)
        spectrum = safefft.map_magnitude(spectrum, torch.tanh)
        return safefft.istft(spectrum, 16, 4, window=window) * self.loss(
            spectrum, spectrum.flip(-1)
        )


@pytest.mark.parametrize("is_exported", [False, True])
def test_values_and_gradients_are_eagers(is_exported):
    z = torch.randn(2, 21, dtype=torch.complex128) * torch.tensor([[1], [0]])
    function = Model()
    if is_exported:  # whose graph calls the registered ops itself
        function = torch.export.export(safefft.nn.Angle(), (z,)).module()
    expected = evaluate(function, [z])
    torch.compiler.reset()
    with config.patch(enable_complex_wrapper=True):
        got = evaluate(torch.compile(function, backend="aot_eager", fullgraph=True), [z])
    torch.testing.assert_close(got, expected)
