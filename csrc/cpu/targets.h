// Instruction sets: one loop is compiled for each, and chosen at run time.
#pragma once

#include <string_view>

namespace safefft::cpu {

struct Target {
  std::string_view name;
  bool usable;
};

// `Compiled<Loop>::table[i]` is the always-inline `Loop`, vectorised for `kTargets[i]`.
template <auto Loop>
struct Compiled;

#if defined(__x86_64__)

// Best first. Without FMA the formulas would be slower than torch, so there is no SSE target.
inline const Target kTargets[] = {
    {"avx512", (__builtin_cpu_init(),
                __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
                    __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))},
    {"avx2", __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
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

// A lambda in a loop must be inlined, or it is compiled for no instruction set.
#define SAFEFFT_LAMBDA __attribute__((always_inline))
