// Where a thread is in its one-dimensional grid. Kernels share no memory and never synchronise,
// so the tests can run them on the host, one thread after another.
#pragma once

#include "../formulas/scalar.h"

namespace safefft::cuda {

constexpr int kThreads = 256;  // in a block; safefft/_native/cuda/kernels.py has the same number

struct Place {
  Index block, blocks;
  int thread;
};

// The quotient, leaving the remainder in `index`.
SAFEFFT_INLINE Index divide(Index& index, Index size) {
  Index quotient = index / size;
  index -= quotient * size;
  return quotient;
}

}  // namespace safefft::cuda

// Defines the kernel `name`, which runs `Body::run` on its one parameter. Asking for three blocks
// on a multiprocessor allows 80 registers; left to itself, the assembler spills to save a few.
#define SAFEFFT_KERNEL(name, ...)                                                          \
  extern "C" __global__ void __launch_bounds__(safefft::cuda::kThreads, 3)                 \
      name(const __grid_constant__ __VA_ARGS__::Parameters parameters) {                   \
    __VA_ARGS__::run(parameters, {blockIdx.x, gridDim.x, int(threadIdx.x)});               \
  }
