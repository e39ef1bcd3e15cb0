// Where a thread is in its one-dimensional grid. Kernels share no memory and never synchronise,
// so the tests can run them on the host, one thread after another.
#pragma once

#include "../formulas/scalar.h"
#include "../formulas/walk.h"

namespace safefft::cuda {

struct Place {
  Index block, blocks;
  int thread;
};

// Calls visit(i) for this thread's share of `count` items. Any number of blocks is right.
template <class Visit>
SAFEFFT_INLINE void for_each(Place place, Index count, Visit visit) {
  for (Index i = place.block * kThreads + place.thread; i < count; i += place.blocks * kThreads)
    visit(i);
}

// The quotient, leaving the remainder in `index`.
SAFEFFT_INLINE Index divide(Index& index, Index size) {
  Index quotient = index / size;
  index -= quotient * size;
  return quotient;
}

}  // namespace safefft::cuda

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700  // older GPUs copy the parameter instead
#define SAFEFFT_GRID_CONSTANT
#else
#define SAFEFFT_GRID_CONSTANT __grid_constant__
#endif

// Defines the kernel `name`, which runs `Body::run` on its one parameter. Asking for three blocks
// on a multiprocessor allows 80 registers; left to itself, the assembler spills to save a few.
#define SAFEFFT_KERNEL(name, ...)                                                          \
  extern "C" __global__ void __launch_bounds__(safefft::cuda::kThreads, 3)                 \
      name(const SAFEFFT_GRID_CONSTANT __VA_ARGS__::Parameters parameters) {               \
    __VA_ARGS__::run(parameters, {blockIdx.x, gridDim.x, int(threadIdx.x)});               \
  }
