// Work on torch's own threads, so that `torch.set_num_threads` holds and none are added. A private
// OpenMP region would ignore that setting in a new Python thread.
#pragma once

#include <chrono>
#include <cstdint>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "../formulas/config.h"

namespace safefft::cpu {

// torch's stable C function `torch_parallel_for`, handed in by Python. Null means one thread.
using ParallelFor = int32_t (*)(int64_t begin, int64_t end, int64_t grain,
                                void (*body)(int64_t, int64_t, void*), void* context);
inline ParallelFor torch_parallel_for = nullptr;

// The register that holds the flush-to-zero mode.
#if defined(__x86_64__)
inline uint64_t float_mode() { return _mm_getcsr(); }
inline void set_float_mode(uint64_t mode) { _mm_setcsr(unsigned(mode)); }
#else
inline uint64_t float_mode() {
  uint64_t mode;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#endif

// Work is counted in elements of a simple loop. Less than a grain does not pay for waking a thread.
constexpr Index kGrain = 32768, kFirstWave = 512 * kGrain;

// Called between the waves of a long loop, on the calling thread. It may throw, to end the loop.
inline void (*between_waves)() = [] {};

// Calls body(begin, end) on ranges that tile [begin, end). Each runs in the caller's floating-point
// mode, since `torch.set_flush_denormal` reaches only some threads.
template <class Body>
void run_wave(Index begin, Index end, Index grain, const Body& body) {
  if (end - begin <= grain || !torch_parallel_for) return body(begin, end);
  struct Context {
    const Body& body;
    uint64_t mode;
  } context{body, float_mode()};
  auto chunk = [](int64_t from, int64_t to, void* pointer) {
    const Context& shared = *static_cast<Context*>(pointer);
    uint64_t own = float_mode();
    set_float_mode(shared.mode);
    shared.body(from, to);
    set_float_mode(own);
  };
  torch_parallel_for(begin, end, grain, chunk, &context);
}

// Calls body(begin, end), which must not throw, on ranges that tile `count` items of `work` each.
// Waves grow until they take a tenth of a second, so that Ctrl-C is soon answered.
template <class Body>
void parallel_for(Index count, Index work, const Body& body) {
  using Clock = std::chrono::steady_clock;
  Index grain = (kGrain - 1) / work + 1, wave = kFirstWave / work + 1, begin = 0;
  while (count - begin > wave) {
    auto start = Clock::now();
    run_wave(begin, begin + wave, grain, body);
    begin += wave;
    if (Clock::now() - start < std::chrono::milliseconds(100)) wave *= 2;
    between_waves();
  }
  run_wave(begin, count, grain, body);
}

}  // namespace safefft::cpu
