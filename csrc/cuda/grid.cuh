// Where a thread is in its one-dimensional grid, and how the threads of a block work together.
#pragma once

#include "../formulas/walk.h"
#include "../formulas/wide.h"

namespace safefft::cuda {

constexpr int kWarp = 32;

struct Place {
  Index block, blocks;
  unsigned thread;
};

// The thread's index, as if it might have changed. In a long loop this stops the compiler from
// working out every address beforehand, and running out of registers to keep them in.
SAFEFFT_INLINE unsigned thread_anew() {
  unsigned thread;
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  return thread % kThreads;
}

// Calls visit(i) for this thread's share of `count` items. Any number of blocks is right.
template <class Visit>
SAFEFFT_INLINE void for_each(Place place, Index count, Visit visit) {
  for (Index i = place.block * kThreads + place.thread; i < count; i += place.blocks * kThreads)
    visit(i);
}

// The quotient, leaving the remainder in `index`. Neither is negative. In 64 bits a division takes
// four times as long.
SAFEFFT_INLINE Index divide(Index& index, Index size) {
  if ((index | size) >> 32) {
    Index quotient = index / size;
    return index -= quotient * size, quotient;
  }
  unsigned quotient = unsigned(index) / unsigned(size);
  return index = unsigned(index) - quotient * unsigned(size), quotient;
}

SAFEFFT_INLINE constexpr unsigned divided_up(unsigned a, unsigned b) { return (a + b - 1) / b; }

// Shares out `Count` items, of which a thread takes member + round·Team. Calls visit(round).
template <unsigned Count, unsigned Team, class Visit>
SAFEFFT_INLINE void in_rounds(unsigned member, Visit visit) {
  SAFEFFT_UNROLL
  for (unsigned round = 0; round < divided_up(Count, Team); ++round)
    if ((round + 1) * Team <= Count || member + round * Team < Count) visit(round);
}

// A complex number that one instruction loads or stores.
template <class T>
struct alignas(2 * sizeof(T)) Aligned : Complex<T> {
  Aligned() = default;
  SAFEFFT_INLINE constexpr Aligned(Complex<T> z) : Complex<T>(z) {}
};

// Combines the values of each `Team` neighbouring threads, in a fixed order, and gives each of them
// the result. The whole block must call it.
template <unsigned Team, class T, class Combine>
SAFEFFT_INLINE T across(T value, Combine combine) {
  SAFEFFT_UNROLL
  for (unsigned step = 1; step < Team && step < kWarp; step *= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, step));
  if constexpr (Team > kWarp) {
    __shared__ T of_warps[kThreads / kWarp];
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
    __syncthreads();
    const T* own = of_warps + threadIdx.x / Team * (Team / kWarp);
    value = own[0];
    SAFEFFT_UNROLL
    for (unsigned i = 1; i < Team / kWarp; ++i) value = combine(value, own[i]);
  }
  return value;
}

template <unsigned Team, class T>
SAFEFFT_INLINE T sum_across(T value) {
  return across<Team>(value, [](T a, T b) { return a + b; });
}

// A NaN wins.
template <unsigned Team, class T>
SAFEFFT_INLINE T max_across(T value) {
  return across<Team>(value, [](T a, T b) { return b != b ? b : max(a, b); });
}

// The blocks of a kernel that a multiprocessor should hold at once. Three allow 80 registers; left
// to itself, the assembler spills to save a few.
template <class Body>
constexpr int kResident = 3;

}  // namespace safefft::cuda

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700  // older GPUs copy the parameter instead
#define SAFEFFT_GRID_CONSTANT
#else
#define SAFEFFT_GRID_CONSTANT __grid_constant__
#endif

// Defines the kernel `name`, which runs `Body::run` on its one parameter.
#define SAFEFFT_KERNEL(name, ...)                                                          \
  extern "C" __global__ void                                                               \
  __launch_bounds__(safefft::cuda::kThreads, (safefft::cuda::kResident<__VA_ARGS__>))      \
      name(const SAFEFFT_GRID_CONSTANT __VA_ARGS__::Parameters parameters) {               \
    __VA_ARGS__::run(parameters, {blockIdx.x, gridDim.x, threadIdx.x});                    \
  }
