// The frame's pairs of samples are the points of a complex signal, which lie in a matrix of A rows
// and B columns. The four steps: transform its columns, turn each point, transpose, and transform
// the columns again.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-schedule-insns")  // which would spill half the registers
#endif

#include "four_step.h"

#include <initializer_list>

namespace safefft::cpu {
namespace {

template <class Plane>
struct Points {
  alignas(64) Plane re, im;
  SAFEFFT_INLINE Complex<float> operator[](int i) const { return {re[i], im[i]}; }
  SAFEFFT_INLINE void set(int i, Complex<float> z) { re[i] = z.re, im[i] = z.im; }

  // Clang would carry a value that was just stored into the next loop, and not vectorise that.
  SAFEFFT_INLINE void settle() { asm volatile("" : : "r"(&re[0]), "r"(&im[0]) : "memory"); }
};

template <int N, int A, int B>
class Transform {
  static constexpr int half = A * B;

 public:
  Transform() {
    for (int i = 0; i < half; ++i) {
      twiddles_.set(i, root<float>(i / B * (i % B), half));
      turns_.set(i, root<float>(i + half / 2, 2 * half));
    }
  }

  static SAFEFFT_INLINE void forward(const Transform& self, const float* x, const float* window,
                                     float* re, float* im, Soon soon) {
    Points<float[half + N]> z;
    Points<float*> bins{re, im};
    auto windowed = [&](int i) SAFEFFT_LAMBDA {
      return Complex<float>{x[2 * i] * window[i], x[2 * i + 1] * window[half + i]};
    };
    self.run(soon, windowed, bins, z, [&](int i, Complex<float> v) SAFEFFT_LAMBDA { z.set(i, v); });
    z.set(half, z[0]), z.settle();
    SAFEFFT_EACH(k, half) bins.set(k, untangled(z[k], z[half - k], self.turns_[k]));  // hot
    bins.set(half, {2 * (z.re[0] - z.im[0]), 0});
  }

  static SAFEFFT_INLINE void adjoint(const Transform& self, float* re, float* im,
                                     const float* window, float* slopes, Soon soon) {
    Points<float[half]> z;
    Points<float*> bins{re, im};
    for (int k : {0, half}) bins.set(k, {2 * re[k], 0});
    SAFEFFT_EACH(k, half)  // hot
    z.set(k, swapped(untangled(bins[k], bins[half - k], conj(self.turns_[k]))));
    auto add = [&](int i, Complex<float> v) SAFEFFT_LAMBDA {
      slopes[2 * i] = fma(v.im, window[i], slopes[2 * i]);
      slopes[2 * i + 1] = fma(v.re, window[half + i], slopes[2 * i + 1]);
    };
    self.run(soon, [&](int i) SAFEFFT_LAMBDA { return z[i]; }, z, bins, add);
  }

 private:
  // Points k and half − k hold the sum and the difference of the even and odd samples' transforms.
  static SAFEFFT_INLINE Complex<float> untangled(Complex<float> own, Complex<float> mirror,
                                                 Complex<float> turn) {
    Complex<float> gap = own - conj(mirror);
    return fma(times_i(gap), turn.im, fma(gap, turn.re, own + conj(mirror)));
  }

  // The complex transform, from read(i) to write(i, point). It may read `rows`, and write
  // `columns`.
  template <class Read, class Rows, class Columns, class Write>
  SAFEFFT_INLINE void run(Soon soon, Read read, Rows& rows, Columns& columns, Write write) const {
    constexpr int share = 8 * half / (A / N + B / N + half / (N * N)) + 64;  // for each step
    for (int first = 0; first < B; first += N) {
      soon.fetch<true>(share);
      SAFEFFT_EACH_LANE(lane) {  // hot
        const int b = first + lane;
        dft<A>([&](int a) SAFEFFT_LAMBDA { return read(a * B + b); },
               [&](int a, Complex<float> z)
                   SAFEFFT_LAMBDA { rows.set(a * B + b, a ? z * twiddles_[a * B + b] : z); });
      }
    }
    for (int a = 0; a < A; a += N) {
      for (int b = 0; b < B; b += N) {
        soon.fetch<true>(share);
        Square<float, N>::transpose(rows.re + a * B + b, B, columns.re + b * A + a, A);
        Square<float, N>::transpose(rows.im + a * B + b, B, columns.im + b * A + a, A);
      }
    }
    columns.settle();
    for (int first = 0; first < A; first += N) {
      soon.fetch<true>(share);
      SAFEFFT_EACH_LANE(lane) {  // hot
        const int a = first + lane;
        dft<B>([&](int b) SAFEFFT_LAMBDA { return columns[b * A + a]; },
               [&](int b, Complex<float> z) SAFEFFT_LAMBDA { write(b * A + a, z); });
      }
    }
  }

  Points<float[half]> twiddles_, turns_;  // the second are −i·root(k, size)
};

template <int N, int A, int B, bool Adjoint, class... Args>
void run(Args... args) {
  using Own = Transform<N, A, B>;
  static const Own transform;
  if constexpr (Adjoint) run_lanes<N, Own::adjoint>(transform, args...);
  else run_lanes<N, Own::forward>(transform, args...);
}

template <int N, bool Adjoint, class... Args>
void by_size(Index size, Args... args) {
  if (size == 512) run<N, 16, 16, Adjoint>(args...);
  else if (size == 1024) run<N, 16, 32, Adjoint>(args...);
  else run<N, 32, 32, Adjoint>(args...);
}

}  // namespace

template <int N>
void FourStep<N>::forward(Index size, const float* x, const float* window, float* re, float* im,
                          Soon soon) {
  by_size<N, false>(size, x, window, re, im, soon);
}

template <int N>
void FourStep<N>::adjoint(Index size, float* re, float* im, const float* window, float* slopes,
                          Soon soon) {
  by_size<N, true>(size, re, im, window, slopes, soon);
}

template struct FourStep<kLanes<float>>;
#if defined(__x86_64__)
template struct FourStep<kWideLanes>;
#endif

}  // namespace safefft::cpu
