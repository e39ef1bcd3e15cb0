// The transforms of a few points, in registers, of which every FFT here is made.
#pragma once

#include "complex.h"

namespace safefft {

// Calls visit(0), visit(1), … in straight-line code. A host's compiler must have that before it
// looks for a loop to vectorise, so there it is a recursion.
template <int Count, int First = 0, class Visit>
SAFEFFT_INLINE void unrolled(Visit visit) {
  if constexpr (kIsGpu) {
    SAFEFFT_UNROLL
    for (int i = 0; i < Count; ++i) visit(i);
  } else if constexpr (First < Count) {
    visit(First), unrolled<Count, First + 1>(visit);
  }
}

// exp(−2πi·k/n), for the compiler to work out. Quarter turns are exact.
template <class T>
SAFEFFT_INLINE constexpr Complex<T> root(int k, int n) {
  int quarters = (4 * k + n / 2) / n;
  double angle = Format<double>::half_pi * (4 * k - quarters * n) / n, cosine = 1, sine = 1;
  for (int i = 2 + 2 * sizeof(T); i > 0; i -= 2) {
    cosine = 1 - cosine * angle * angle / (i * (i - 1));
    sine = 1 - sine * angle * angle / (i * (i + 1));
  }
  Complex<T> z{T(cosine), T(-sine * angle)};
  for (int i = 0; i < quarters % 4; ++i) z = {z.im, -z.re};
  return z;
}

// root(k, N) for each k under Count.
template <class T, int Count, int N>
struct Roots {
  alignas(2 * sizeof(T)) Complex<T> at[Count] = {};

  SAFEFFT_INLINE constexpr Roots() {
    for (int k = 0; k < Count; ++k) at[k] = root<T>(k, N);
  }
};

// With its parts swapped before and after, a transform is the inverse.
template <class T>
SAFEFFT_INLINE Complex<T> swapped(Complex<T> z) {
  return {z.im, z.re};
}

// a ± root·b. With the root's larger part factored out, that is six fused operations.
template <class T>
SAFEFFT_INLINE void butterfly(Complex<T>& a, Complex<T>& b, Complex<T> root) {
  T c = root.re, s = root.im, larger = c * c >= s * s ? c : s;
  if (c == 0 || s == 0) b = s == 0 ? b : times_i(b);
  else b = c * c >= s * s ? fma(times_i(b), s / c, b) : fma(b, c / s, times_i(b));
  Complex<T> sum = fma(b, larger, a);
  b = fma(b, -larger, a), a = sum;
}

// From in(0), in(1), … to out(k, bin). N has no prime factor over 7. It reads all before it writes,
// but each as late as it can, since a CPU has too few registers for them all.
template <int N, class In, class Out>
SAFEFFT_INLINE void dft(In in, Out out, int first = 0, int step = 1) {
  using Z = decltype(in(0));
  using T = decltype(Z::re);
  constexpr int prime = N % 2 == 0 ? 2 : N % 3 == 0 ? 3 : N % 5 == 0 ? 5 : 7, rest = N / prime;
  constexpr Roots<T, N, N> roots;
  if constexpr (N == 1) {
    out(0, in(first));
  } else if constexpr (prime == 2 || rest > 1) {
    Z parts[prime][rest];
    unrolled<prime>([&](int j) SAFEFFT_LAMBDA {
      auto keep = [&](int k, Z z) SAFEFFT_LAMBDA { parts[j][k] = z; };
      dft<rest>(in, keep, first + j * step, prime * step);
    });
    unrolled<rest>([&](int k) SAFEFFT_LAMBDA {
      if constexpr (prime == 2) {
        butterfly(parts[0][k], parts[1][k], roots.at[k]);
        out(k, parts[0][k]), out(k + rest, parts[1][k]);
      } else {
        auto turned = [&](int j) SAFEFFT_LAMBDA {
          return j && k ? parts[j][k] * roots.at[j * k] : parts[j][k];
        };
        dft<prime>(turned, [&](int j, Z z) SAFEFFT_LAMBDA { out(k + j * rest, z); });
      }
    });
  } else {
    Z zeroth = in(first), total = zeroth, sums[N / 2], gaps[N / 2];
    unrolled<N / 2>([&](int j) SAFEFFT_LAMBDA {
      Z a = in(first + (j + 1) * step), b = in(first + (N - 1 - j) * step);
      sums[j] = a + b, gaps[j] = a - b, total = total + sums[j];
    });
    out(0, total);
    unrolled<N / 2>([&](int k) SAFEFFT_LAMBDA {
      Z along = zeroth, across = gaps[0] * roots.at[k + 1].im;
      unrolled<N / 2>([&](int j) SAFEFFT_LAMBDA {
        Z w = roots.at[(k + 1) * (j + 1) % N];
        along = fma(sums[j], w.re, along), across = j ? fma(gaps[j], w.im, across) : across;
      });
      out(k + 1, along + times_i(across)), out(N - 1 - k, along - times_i(across));
    });
  }
}

}  // namespace safefft
