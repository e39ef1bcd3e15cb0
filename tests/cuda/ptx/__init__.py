"""Runs the PTX that NVRTC emits, with no GPU. It says nothing of ptxas, the driver or timing."""
