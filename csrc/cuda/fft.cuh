// The FFT of a real frame by a few threads, and its adjoint.
//
// A frame's even and odd samples are the parts of a complex signal of half its size. That goes
// through two or three passes, each a whole small transform in one thread's registers; between
// them the points change threads in shared memory. Two frames in one FFT would leak round-off.
#pragma once

#include "grid.cuh"

namespace safefft::cuda {

using Point = Aligned<float>;

// root(k·column, Radix·Columns) for k = 1, 2, 3, 4, 8, 12, …: the others are products of two.
template <int Radix, int Columns>
struct Twiddles {
  static constexpr int rows = Radix <= 4 ? Radix - 1 : 3 + (Radix - 1) / 4;
  alignas(Point) Complex<float> at[rows][Columns] = {};

  SAFEFFT_INLINE constexpr Twiddles() {
    for (int row = 0; row < rows; ++row)
      for (int j = 0; j < Columns; ++j)
        at[row][j] = root<float>((row < 3 ? row + 1 : 4 * (row - 2)) * j, Radix * Columns);
  }
};

template <class Table>
__device__ const Table kTable;

SAFEFFT_INLINE Complex<float> load(const void* pair) {
  float2 z = __ldg(static_cast<const float2*>(pair));
  return {z.x, z.y};
}

template <int N>
SAFEFFT_INLINE void dft(Complex<float> (&v)[N]) {
  safefft::dft<N>([&](int j) { return v[j]; }, [&](int k, Complex<float> z) { v[k] = z; });
}

template <int Columns, int Radix>
SAFEFFT_INLINE void twiddle(Complex<float> (&v)[Radix], unsigned column) {
  Complex<float> w[Radix] = {};
  unrolled<Radix>([&](int k) {
    if (k == 0) return;
    if (k > 4 && k % 4) w[k] = w[k - k % 4] * w[k % 4];
    else w[k] = load(&kTable<Twiddles<Radix, Columns>>.at[k < 4 ? k - 1 : 2 + k / 4][column]);
    v[k] = v[k] * w[k];
  });
}

// Bins k and half − k of the real signal, which both come from those two points of the complex one.
struct Pair {
  Complex<float> low, high;
};

// One thread's part in a transform of 2·R1·R2·R3 samples by `Lanes` threads. With an R2 of 1 there
// are two passes. All of a block's threads must call `forward` and `adjoint`, the idle ones too.
template <int R1, int R2, int R3, int Lanes>
struct Fft {
  static constexpr int half = R1 * R2 * R3, size = 2 * half, lanes = Lanes;
  static constexpr int radix = R1, columns = R2 * R3;  // of the first pass
  // Odd strides keep each pass free of conflicts among the banks.
  static constexpr int middle_stride = R3 | 1, stride = R2 * middle_stride | 1;
  static constexpr int room = R1 * stride;  // in points

  Point* points;
  unsigned lane;
  bool is_idle;

  // Where the pair of samples i lies in the first pass. The next of its column is `stride` on.
  SAFEFFT_INLINE Point& point(unsigned i) const {
    return points[i / columns * stride + i % columns / R3 * middle_stride + i % R3];
  }

  // read(column, v, spare) gives the pairs of samples v[j] at column + j·columns. It may use
  // spare[j·stride]. Afterwards the points are the complex signal's spectrum.
  template <class Read>
  SAFEFFT_INLINE void forward(Read read) const {
    early_passes(read), last_pass<false>();
  }

  template <class Read>
  SAFEFFT_INLINE void early_passes(Read read) const {
    each<columns>([&](int, unsigned column) {
      Complex<float> v[R1];
      Point* own = points + column / R3 * middle_stride + column % R3;
      read(column, v, own);
      dft(v), twiddle<columns>(v, column);
      unrolled<R1>([&](int j) { own[j * stride] = v[j]; });
    });
    __syncthreads();
    middle_pass<false>();
  }

  // After those, write(k, v) may take the complex spectrum, with v[j] at k + j·R1·R2.
  template <class Write>
  SAFEFFT_INLINE void last_pass(Write write) const {
    each<R1 * R2>([&](int, unsigned item) {
      Complex<float> v[R3];
      unrolled<R3>([&](int j) { v[j] = Point(row(item)[j]); });
      dft(v), write(item, v);
    });
  }

  // The same passes backwards, on points whose parts are swapped. Ends with write(column, v).
  template <class Write>
  SAFEFFT_INLINE void adjoint(Write write) const {
    last_pass<true>(), middle_pass<true>();
    each<columns>([&](int, unsigned column) {
      Complex<float> v[R1];
      const Point* own = points + column / R3 * middle_stride + column % R3;
      unrolled<R1>([&](int j) { v[j] = Point(own[j * stride]); });
      twiddle<columns>(v, column), dft(v);
      unrolled<R1>([&](int j) { v[j] = swapped(v[j]); });
      write(column, v);
    });
    __syncthreads();
  }

  static SAFEFFT_INLINE Complex<float> turn(int k) {
    return load(&kTable<Roots<float, half / 2 + 1, size>>.at[k]);
  }

  // The bins times 2·gain.
  static SAFEFFT_INLINE Pair untangled(const Point* points, unsigned k, float gain) {
    Point a = points[k], b = points[k ? half - k : 0];
    Complex<float> sum = a + conj(b), gap = a - conj(b), w = turn(k) * gain;
    Complex<float> odd = times_i(gap * w);
    return {fma(sum, gain, Complex<float>{-odd.re, -odd.im}), conj(fma(sum, gain, odd))};
  }

  // After this, `adjoint` gives twice the samples Re Σ bin[k]·exp(2πi·k·j/size).
  static SAFEFFT_INLINE void tangle(Point* points, unsigned k, Pair p) {
    if (k == 0) p = {{2 * p.low.re, 0}, {2 * p.high.re, 0}};
    Complex<float> sum = p.low + conj(p.high), gap = p.low - conj(p.high), w = turn(k);
    Complex<float> odd = times_i(gap * conj(w));
    points[k] = swapped(sum + odd), points[half - k] = swapped(conj(sum - odd));
  }

 private:
  template <int Count, class Visit>
  SAFEFFT_INLINE void each(Visit visit) const {
    if (is_idle) return;
    in_rounds<Count, Lanes>(lane, [&](unsigned round) { visit(round, lane + round * Lanes); });
  }

  SAFEFFT_INLINE Point* row(unsigned item) const {
    return points + (R2 == 1 ? item * stride : item % R1 * stride + item / R1 * middle_stride);
  }

  template <bool Adjoint>
  SAFEFFT_INLINE void middle_pass() const {
    if constexpr (R2 > 1) {
      each<R1 * R3>([&](int, unsigned item) {
        Complex<float> v[R2];
        Point* own = points + item % R1 * stride + item / R1;
        unrolled<R2>([&](int j) { v[j] = Point(own[j * middle_stride]); });
        if (!Adjoint) dft(v);
        twiddle<R3>(v, item / R1);
        if (Adjoint) dft(v);
        unrolled<R2>([&](int j) { own[j * middle_stride] = v[j]; });
      });
      __syncthreads();
    }
  }

  // Between the rows of the passes before it, and the bins' own order.
  template <bool Adjoint>
  SAFEFFT_INLINE void last_pass() const {
    constexpr int count = R1 * R2;
    Complex<float> v[divided_up(count, Lanes)][R3] = {};
    auto place = [&](unsigned item, int j, bool is_bin) -> Point& {
      return is_bin ? (points + item)[j * count] : row(item)[j];
    };
    each<count>([&](int round, unsigned item) {
      unrolled<R3>([&](int j) { v[round][j] = Point(place(item, j, Adjoint)); });
    });
    __syncthreads();
    each<count>([&](int round, unsigned item) {
      dft(v[round]);
      unrolled<R3>([&](int j) { place(item, j, !Adjoint) = v[round][j]; });
    });
    __syncthreads();
  }
};

}  // namespace safefft::cuda
