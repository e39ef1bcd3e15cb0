// Where a thread is in its one-dimensional grid, and how the threads of a block work together.
#pragma once

#include "../formulas/butterflies.h"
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
  return thread;
}

// Calls visit(i) for this thread's share of `count` items. Any number of blocks is right.
template <class Visit>
SAFEFFT_INLINE void for_each(Place place, Index count, Visit visit) {
  for (Index i = place.block * kThreads + place.thread; i < count; i += place.blocks * kThreads)
    visit(i);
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
// the result. The whole block must call it, with any threads that are left over from the teams.
template <unsigned Team, unsigned Threads, class T, class Combine>
SAFEFFT_INLINE T across(T value, Combine combine) {
  constexpr unsigned part = Team % kWarp ? Team & (0 - Team) : kWarp;  // a power of two
  SAFEFFT_UNROLL
  for (unsigned step = 1; step < part; step *= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, step));
  if constexpr (Team > part) {
    __shared__ T of_parts[Threads / part];
    __syncthreads();  // an earlier call may still be reading
    if (threadIdx.x % part == 0) of_parts[threadIdx.x / part] = value;
    __syncthreads();
    const T* own = of_parts + min(threadIdx.x / Team, Threads / Team - 1) * (Team / part);
    if constexpr (Team == kWarp * kWarp)
      return across<kWarp, kWarp>(own[threadIdx.x % kWarp], combine);
    value = own[0];
    SAFEFFT_UNROLL
    for (unsigned i = 1; i < Team / part; ++i) value = combine(value, own[i]);
  }
  return value;
}

template <unsigned Team, unsigned Threads = kThreads, class T>
SAFEFFT_INLINE T sum_across(T value) {
  return across<Team, Threads>(value, [](T a, T b) { return a + b; });
}

// A NaN wins.
template <unsigned Team, unsigned Threads = kThreads, class T>
SAFEFFT_INLINE T max_across(T value) {
  return across<Team, Threads>(value, [](T a, T b) { return b != b ? b : max(a, b); });
}

// A kernel's threads in a block, and the blocks that a multiprocessor should hold at once. Three of
// the usual size allow 80 registers; left to itself, the assembler spills to save a few.
template <class Body>
constexpr int kBlockSize = kThreads;
template <class Body>
constexpr int kResident = 3;

}  // namespace safefft::cuda

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700  // older GPUs copy the parameter instead
#define SAFEFFT_GRID_CONSTANT
#else
#define SAFEFFT_GRID_CONSTANT __grid_constant__
#endif

// Defines the kernel `name`, which runs `Body::run` on its one parameter.
#define SAFEFFT_KERNEL(name, ...)                                                        \
  extern "C" __global__ void __launch_bounds__((safefft::cuda::kBlockSize<__VA_ARGS__>), \
                                               (safefft::cuda::kResident<__VA_ARGS__>))  \
      name(const SAFEFFT_GRID_CONSTANT __VA_ARGS__::Parameters parameters) {             \
    __VA_ARGS__::run(parameters, {blockIdx.x, gridDim.x, threadIdx.x});                  \
  }
