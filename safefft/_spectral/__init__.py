"""The short-time Fourier transform, and the spectrograms and losses that are built on it."""
