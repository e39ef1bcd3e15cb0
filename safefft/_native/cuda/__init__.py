"""CUDA kernels, compiled on first use by the NVRTC that comes with torch."""
