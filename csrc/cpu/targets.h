// Instruction sets: one loop is compiled for each, and chosen at run time.
#pragma once

#include <string_view>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include "../formulas/config.h"

namespace safefft::cpu {

struct Target {
  std::string_view name;
  bool usable;
};

// `Compiled<Loop>::table[i]` is the always-inline `Loop`, vectorised for `kTargets[i]`.
template <auto Loop>
struct Compiled;

#if defined(__x86_64__)

// Whether the processor has FMA and these `features` of CPUID's leaf 7, and the system saves these
// `registers`. Zig's runtime library does not serve `__builtin_cpu_supports`.
inline bool has(unsigned features, unsigned registers) {
  constexpr unsigned basics = bit_FMA | bit_AVX | bit_OSXSAVE;
  unsigned a, b, c, d;
  if (!__get_cpuid(1, &a, &b, &c, &d) || (c & basics) != basics) return false;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || (b & features) != features) return false;
  asm volatile("xgetbv" : "=a"(a), "=d"(d) : "c"(0));
  return (a & registers) == registers;
}

// Best first. Without FMA the formulas would be slower than torch, so there is no SSE target.
inline const Target kTargets[] = {
    {"avx512", has(bit_AVX2 | bit_AVX512F | bit_AVX512DQ | bit_AVX512VL | bit_AVX512BW, 0xe6)},
    {"avx2", has(bit_AVX2, 0x06)},
};

template <class... Args, void (*Loop)(Args...)>
struct Compiled<Loop> {
  __attribute__((target("avx512f,avx512dq,avx512vl,avx512bw,fma"))) static void avx512(Args... a) {
    Loop(a...);
  }
  __attribute__((target("avx2,fma"))) static void avx2(Args... a) { Loop(a...); }
  static constexpr void (*table[])(Args...) = {avx512, avx2};
};

#elif defined(__aarch64__)

inline const Target kTargets[] = {{"neon", true}};

template <class... Args, void (*Loop)(Args...)>
struct Compiled<Loop> {
  static void neon(Args... a) { Loop(a...); }
  static constexpr void (*table[])(Args...) = {neon};
};

#else
#error "safefft's kernels are for x86-64 and AArch64"
#endif

// An index into kTargets, set by `configure` before any kernel runs.
inline int current_target = -1;

template <auto Loop, class... Args>
void run_vectorised(Args&&... args) {
  Compiled<Loop>::table[current_target](args...);
}

}  // namespace safefft::cpu
