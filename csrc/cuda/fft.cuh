// The FFT of a real frame in shared memory, and its adjoint. A team of threads shares each frame.
//
// A frame's even and odd samples are the parts of a complex signal of half its size, which goes
// through Stockham's passes. Two frames in one FFT would leak round-off from one into the other.
#pragma once

#include "grid.cuh"

namespace safefft::cuda {

using Point = Aligned<float>;

// exp(−2πi·k/n), for the compiler to work out. Quarter turns are exact.
SAFEFFT_INLINE constexpr Complex<float> root(int k, int n) {
  int quarters = (4 * k + n / 2) / n;
  double angle = Format<double>::half_pi * (4 * k - quarters * n) / n, cosine = 1, sine = 1;
  for (int i = 12; i > 0; i -= 2) {
    cosine = 1 - cosine * angle * angle / (i * (i - 1));
    sine = 1 - sine * angle * angle / (i * (i + 1));
  }
  Complex<float> z{float(cosine), float(-sine * angle)};
  for (int i = 0; i < quarters % 4; ++i) z = {z.im, -z.re};
  return z;
}

// root((k + 1)·j, N) at [k][j], so that neighbouring threads read neighbouring roots.
template <int Rows, int Columns, int N>
struct Roots {
  alignas(Point) Complex<float> values[Rows][Columns] = {};

  SAFEFFT_INLINE constexpr Roots() {
    for (int k = 0; k < Rows; ++k)
      for (int j = 0; j < Columns; ++j) values[k][j] = root((k + 1) * j, N);
  }

  SAFEFFT_INLINE Point operator()(int k, unsigned j) const {
    return reinterpret_cast<const Point&>(values[k][j]);
  }
};

template <int Rows, int Columns, int N>
__device__ const Roots<Rows, Columns, N> kRoots;

// The DFT of 2, 4, 8 or an odd number of values, in place.
template <int N>
SAFEFFT_INLINE void butterfly(Complex<float> (&v)[N]) {
  constexpr Roots<1, N, N> roots;
  if constexpr (N % 2 == 0) {
    Complex<float> even[N / 2], odd[N / 2];
    SAFEFFT_UNROLL
    for (int k = 0; k < N / 2; ++k) even[k] = v[2 * k], odd[k] = v[2 * k + 1];
    butterfly(even), butterfly(odd);
    SAFEFFT_UNROLL
    for (int k = 0; k < N / 2; ++k) {
      Complex<float> z = odd[k];
      if (k) z = 4 * k == N ? Complex<float>{z.im, -z.re} : z * roots.values[0][k];
      v[k] = even[k] + z, v[k + N / 2] = even[k] - z;
    }
  } else if constexpr (N > 1) {
    Complex<float> first = v[0], sums[N / 2], gaps[N / 2];
    SAFEFFT_UNROLL
    for (int j = 0; j < N / 2; ++j) {
      sums[j] = v[j + 1] + v[N - 1 - j], gaps[j] = v[j + 1] - v[N - 1 - j];
      v[0] = v[0] + sums[j];
    }
    SAFEFFT_UNROLL
    for (int k = 1; k <= N / 2; ++k) {
      Complex<float> along = first, across{0, 0};
      SAFEFFT_UNROLL
      for (int j = 0; j < N / 2; ++j) {
        Complex<float> w = roots.values[0][k * (j + 1) % N];
        along = fma(sums[j], w.re, along), across = fma(gaps[j], w.im, across);
      }
      v[k] = along + times_i(across), v[N - k] = along - times_i(across);
    }
  }
}

// A frame's samples, or its bins. A gap after every eight points spreads a pass over the banks.
struct Points {
  Point* data;

  SAFEFFT_INLINE Point& operator[](unsigned i) const { return data[i + i / 8]; }

  // The point i + step. For a constant step over whole gaps, the instruction holds the offset.
  SAFEFFT_INLINE Point& operator()(unsigned i, int step) const {
    return step % 8 ? (*this)[i + step] : (&(*this)[i])[step + step / 8];
  }

  SAFEFFT_INLINE float& sample(unsigned j) const {
    return reinterpret_cast<float*>(data)[j + j / 16 * 2];
  }
};

// A power of two that leaves each thread at most 16 samples. `_frames_in_group` in
// safefft/_spectral/gpu_sweep.py follows from this.
SAFEFFT_INLINE constexpr unsigned team_for(unsigned size) {
  return size <= 32 ? 2 : 2 * team_for(divided_up(size, 2));
}

// The whole block calls `forward` and `adjoint`, after a barrier. They end with one.
template <unsigned Size>
class RealTransform {
 public:
  static constexpr unsigned half = Size / 2, bins = half + 1, team = team_for(Size);
  static constexpr unsigned pitch = half + half / 8 + 1;  // the points that a frame takes up

  // From samples to twice their spectrum.
  static SAFEFFT_INLINE void forward(Points frame) {
    passes<1, false>(frame);
    untangle<false>(frame);
  }

  // From bins S to twice the samples Re Σ S[k]·exp(2πi·k·j/Size).
  static SAFEFFT_INLINE void adjoint(Points frame) {
    untangle<true>(frame);
    passes<1, true>(frame);
  }

 private:
  // Joins transforms of `Span` points into larger ones, and so on to the whole.
  template <unsigned Span, bool Conjugates>
  static SAFEFFT_INLINE void passes(Points frame) {
    constexpr unsigned rest = half / Span;
    constexpr unsigned radix = rest % 8 == 0   ? 8
                               : rest % 4 == 0 ? 4
                               : rest % 2 == 0 ? 2
                               : rest % 3 == 0 ? 3
                               : rest % 5 == 0 ? 5
                                               : 7;
    static_assert(rest % radix == 0, "a prime factor over 7");
    constexpr unsigned count = half / radix, rounds = divided_up(count, team);
    constexpr bool is_last = rest == radix;

    Complex<float> v[rounds][radix];
    each_round<count>([&](unsigned member, unsigned round) {
      unsigned j = member + round * team;
      SAFEFFT_UNROLL
      for (unsigned k = 0; k < radix; ++k) {
        Point z = frame(j, k * count);
        if constexpr (Span > 1)
          if (k) z = z * kRoots<radix - 1, Span, Span * radix>(k - 1, j % Span);
        v[round][k] = z;
      }
      butterfly(v[round]);
    });
    if (!is_last) __syncthreads();  // the last pass writes where it has read
    each_round<count>([&](unsigned member, unsigned round) {
      unsigned j = member + round * team, first = j / Span * Span * radix + j % Span;
      SAFEFFT_UNROLL
      for (unsigned k = 0; k < radix; ++k) {
        Point& out = Span == 1 && radix == 8 ? (&frame[first])[k] : frame(first, k * Span);
        out = is_last && Conjugates ? conj(v[round][k]) : v[round][k];
      }
    });
    __syncthreads();
    if constexpr (!is_last) passes<Span * radix, Conjugates>(frame);
  }

  // Between the complex signal's spectrum and the real one's. On conjugates, the same step goes
  // the other way.
  template <bool Adjoint>
  static SAFEFFT_INLINE void untangle(Points frame) {
    constexpr unsigned count = half / 2;
    each_round<count>([&](unsigned member, unsigned round) {
      int step = round * team;
      Point &low = frame(member + 1, step), &high = frame(half - 1 - member, -step);
      Point own = low, mirrored = high;
      Complex<float> a = Adjoint ? conj(own) : own, b = Adjoint ? mirrored : conj(mirrored);
      Point turn = kRoots<1, count + 1, Size>(0, member + 1 + step);
      Complex<float> turned = times_i((b - a) * turn);
      low = a + b + turned, high = conj(a + b - turned);
    });
    bool is_first = threadIdx.x % team == 0;
    if (is_first && Adjoint) {
      float first = 2 * frame[0].re, last = 2 * frame[half].re;
      frame[0] = Complex<float>{first + last, last - first};
    } else if (is_first) {
      Point z = frame[0] * 2.f;
      frame[0] = Complex<float>{z.re + z.im, 0}, frame[half] = Complex<float>{z.re - z.im, 0};
    }
    __syncthreads();
  }

  template <unsigned Count, class Visit>
  static SAFEFFT_INLINE void each_round(Visit visit) {
    unsigned member = thread_anew() % team;
    in_rounds<Count, team>(member, [&](unsigned round) { visit(member, round); });
  }
};

}  // namespace safefft::cuda
