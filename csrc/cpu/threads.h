// Work on torch's own threads, so that `torch.set_num_threads` holds and none are added.
#pragma once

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

// Calls body(begin, end) on ranges that tile [0, count). Each runs in the caller's floating-point
// mode, since `torch.set_flush_denormal` reaches only some threads. `body` must not throw.
template <class Body>
void parallel_for(Index count, Index grain, const Body& body) {
  if (count <= grain || !torch_parallel_for) return body(0, count);
  struct Context {
    const Body& body;
    uint64_t mode;
  } context{body, float_mode()};
  auto chunk = [](int64_t begin, int64_t end, void* pointer) {
    const Context& shared = *static_cast<Context*>(pointer);
    uint64_t own = float_mode();
    set_float_mode(shared.mode);
    shared.body(begin, end);
    set_float_mode(own);
  };
  torch_parallel_for(0, count, grain, chunk, &context);
}

}  // namespace safefft::cpu
