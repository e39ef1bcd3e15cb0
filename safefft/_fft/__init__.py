"""What is behind `safefft.fft`."""
