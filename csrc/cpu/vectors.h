// Vectors of N lanes for the FFTs: 32 bytes on every target, and 64 as well under AVX-512.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "../formulas/butterflies.h"
#include "targets.h"

// A loop over the lanes, or over a few vectors. It must stay a loop to become vector operations.
#ifdef __clang__
#define SAFEFFT_STAY_A_LOOP _Pragma("clang loop unroll(disable) vectorize_width(N)")
#define SAFEFFT_SHUFFLE __builtin_shufflevector
#else
#define SAFEFFT_STAY_A_LOOP _Pragma("GCC unroll 1")
#define SAFEFFT_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif
#define SAFEFFT_EACH(i, count) \
  SAFEFFT_INDEPENDENT SAFEFFT_STAY_A_LOOP for (int i = 0; i < (count); ++i)
#define SAFEFFT_EACH_LANE(lane) SAFEFFT_EACH(lane, N)

namespace safefft::cpu {

template <class T>
constexpr int kLanes = 32 / sizeof(T);

// Each width is compiled for just the one target that has it.
#if defined(__x86_64__)
constexpr int kWideLanes = 16;  // of floats
inline bool is_wide() { return current_target == 0; }
#else
constexpr int kWideLanes = kLanes<float>;
inline bool is_wide() { return false; }
#endif

template <int N, auto Loop, class... Args>
void run_lanes(Args&&... args) {
#if defined(__x86_64__)
  if constexpr (N == kWideLanes) Compiled<Loop>::avx512(args...);
  else Compiled<Loop>::avx2(args...);
#else
  Compiled<Loop>::neon(args...);
#endif
}

template <class T, int N = kLanes<T>>
struct alignas(N * sizeof(T)) Reals {
  T lanes[N];
  SAFEFFT_INLINE T& operator[](int lane) { return lanes[lane]; }
  SAFEFFT_INLINE T operator[](int lane) const { return lanes[lane]; }
};

template <class T, int N = kLanes<T>>
struct alignas(64) Complexes {
  Reals<T, N> re, im;
  SAFEFFT_INLINE Complex<T> operator[](int lane) const { return {re[lane], im[lane]}; }
  SAFEFFT_INLINE void set(int lane, Complex<T> z) { re[lane] = z.re, im[lane] = z.im; }
};

// Memory that will be needed soon, and is best fetched a little at a time, between arithmetic. It
// need not exist.
class Soon {
 public:
  Soon() = default;
  template <class T>
  Soon(const T* data, Index first, Index count)
      : next_(std::uintptr_t(data) + first * sizeof(T)), end_(next_ + count * sizeof(T)) {}

  template <bool ToFirstLevel>
  SAFEFFT_INLINE void fetch(Index bytes = Index(1) << 40) {
    for (auto end = min<std::uintptr_t>(next_ + bytes, end_); next_ < end; next_ += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(next_), 0, ToFirstLevel ? 3 : 2);
  }

 private:
  std::uintptr_t next_ = 0, end_ = 0;
};

// N × N numbers, in registers.
template <class T, int N>
class Square {
 public:
  // Copies one, transposed. The strides are those of its rows. Only so many are `read`, with zeros
  // for the others, and so many `written`.
  static SAFEFFT_INLINE void transpose(const T* from, Index from_stride, T* to, Index to_stride,
                                       Index read = N, Index written = N) {
    Row rows[N];
    unrolled<N>([&](int i) SAFEFFT_LAMBDA {
      rows[i] = Row{};
      if (i < read) std::memcpy(&rows[i], from + i * from_stride, sizeof(Row));
    });
    exchange<1>(rows, std::make_index_sequence<N>());
    unrolled<N>([&](int i) SAFEFFT_LAMBDA {
      int place = part == 4 ? (i & ~3) | (i & 1) << 1 | (i & 2) >> 1 : i;
      if (i < written) std::memcpy(to + i * to_stride, &rows[place], sizeof(Row));
    });
  }

 private:
  typedef T Row __attribute__((vector_size(N * sizeof(T))));
  static constexpr int part = 16 / sizeof(T);  // the lanes within which shuffles are quickest

  // Rows that are `Step` apart swap blocks of that size. The first step interleaves them instead,
  // which is one instruction on every target, but leaves four rows of floats in the order 0 2 1 3.
  template <int Step>
  static constexpr int source(int lane, int half) {
    if (Step == 1) return lane / part * part + (lane % part + half * part) / 2 + lane % 2 * N;
    return lane & Step ? N + lane - (1 - half) * Step : lane + half * Step;
  }

  template <int Step, size_t... Lane>
  static SAFEFFT_INLINE void exchange(Row (&rows)[N], std::index_sequence<Lane...> lanes) {
    unrolled<N>([&](int i) SAFEFFT_LAMBDA {
      if (i & Step) return;
      Row a = rows[i], b = rows[i | Step];
      rows[i] = SAFEFFT_SHUFFLE(a, b, source<Step>(Lane, 0)...);
      rows[i | Step] = SAFEFFT_SHUFFLE(a, b, source<Step>(Lane, 1)...);
    });
    if constexpr (2 * Step < N) exchange<2 * Step>(rows, lanes);
  }
};

// Between some `lines` of `memory` and a buffer that holds them transposed: item i of line j is at
// buffer[i·pitch + j]. The buffer has room for whole vectors of lines, and reads zeros for those
// that are missing.
template <class T, int N, bool Writes>
SAFEFFT_INLINE void exchange_lines(T* memory, Index stride, Index lines, Index length, T* buffer,
                                   Index pitch) {
  for (Index j = 0; j < lines; j += N) {
    for (Index i = 0; length < N && i < length; ++i) {
      for (Index k = j; k < (Writes ? min(j + N, lines) : j + N); ++k) {
        if (Writes) memory[k * stride + i] = buffer[i * pitch + k];
        else buffer[i * pitch + k] = k < lines ? memory[k * stride + i] : 0;
      }
    }
    for (Index next = 0; length >= N && next < length; next += N) {
      Index i = min(next, length - N), left = lines - j;  // the last square overlaps the others
      T *outside = memory + j * stride + i, *inside = buffer + i * pitch + j;
      if (Writes) Square<T, N>::transpose(inside, pitch, outside, stride, N, left);
      else Square<T, N>::transpose(outside, stride, inside, pitch, left);
    }
  }
}

}  // namespace safefft::cpu
