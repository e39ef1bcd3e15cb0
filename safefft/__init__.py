"""PyTorch's FFT, magnitude and phase calls with right values and finite gradients."""

__version__ = "0.1.0"
