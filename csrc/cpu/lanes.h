// A real FFT of several frames at once, one in each lane of a vector.
//
// Every loop then runs across the lanes, so nothing is ever shuffled, and no frame's rounding
// depends on its neighbours. The number of lanes is fixed, so every target gives the same bits.
#pragma once

#include <cmath>
#include <vector>

#include "../formulas/complex.h"
#include "targets.h"

// A loop over the lanes. It must stay a loop to become one vector operation.
#ifdef __clang__
#define SAFEFFT_STAY_A_LOOP _Pragma("clang loop unroll(disable) vectorize_width(kLanes<T>)")
#else
#define SAFEFFT_STAY_A_LOOP _Pragma("GCC unroll 1")
#endif
#define SAFEFFT_EACH_LANE(lane) \
  SAFEFFT_INDEPENDENT SAFEFFT_STAY_A_LOOP for (int lane = 0; lane < kLanes<T>; ++lane)

namespace safefft::cpu {

template <class T>
constexpr int kLanes = 32 / sizeof(T);

template <class T>
struct alignas(32) Reals {
  T lanes[kLanes<T>];
  SAFEFFT_INLINE T& operator[](int lane) { return lanes[lane]; }
  SAFEFFT_INLINE T operator[](int lane) const { return lanes[lane]; }
};

template <class T>
struct alignas(64) Complexes {
  Reals<T> re, im;
  SAFEFFT_INLINE Complex<T> operator[](int lane) const { return {re[lane], im[lane]}; }
  SAFEFFT_INLINE void set(int lane, Complex<T> z) { re[lane] = z.re, im[lane] = z.im; }
};

// The transform of `size` = 2·half samples, by a complex one of their `half` pairs, in place.
// Samples 2i and 2i + 1 are the parts of point `place(i)`; the spectrum fills half + 1 points.
template <class T>
class RealTransform {
 public:
  // `half` has no prime factor over 5.
  explicit RealTransform(Index size) : half_(size / 2), roots_(size), places_(half_) {
    for (Index k = 0; k < size; ++k) {
      double angle = -4 * Format<double>::half_pi * k / size;
      roots_[k] = {T(std::cos(angle)), T(std::sin(angle))};
    }
    Index span = 1;
    for (Index radix : {5, 3, 4, 2}) {
      for (; half_ / span % radix == 0; span *= radix) passes_.push_back({radix, span});
    }
    for (Index i = 0; i < half_; ++i) {  // reverse the digits
      Index rest = i;
      for (auto pass = passes_.rbegin(); pass != passes_.rend(); rest /= pass++->radix)
        places_[i] += rest % pass->radix * pass->span;
    }
  }

  SAFEFFT_INLINE Index place(Index pair) const { return places_[pair]; }

  // Samples to twice their spectrum.
  void forward(Complexes<T>* data) const {
    for (const Pass& pass : passes_) run<false>(pass, data);
    data[half_] = data[0];
    run_vectorised<untangle<false>>(data, roots_.data(), half_);
  }

  // The transpose of `forward`.
  void adjoint(Complexes<T>* data) const {
    run_vectorised<untangle<true>>(data, roots_.data(), half_);
    SAFEFFT_EACH_LANE(lane) data[0].set(lane, data[0][lane] + data[half_][lane]);
    for (auto pass = passes_.rbegin(); pass != passes_.rend(); ++pass) run<true>(*pass, data);
  }

 private:
  // Joins `radix` transforms of `span` points each.
  struct Pass {
    Index radix, span;
  };

  template <bool Adjoint>
  void run(Pass pass, Complexes<T>* data) const {
    const Complex<T>* roots = roots_.data();
    switch (pass.radix) {
      case 2: return run_vectorised<join<2, Adjoint>>(data, roots, half_, pass.span);
      case 3: return run_vectorised<join<3, Adjoint>>(data, roots, half_, pass.span);
      case 4: return run_vectorised<join<4, Adjoint>>(data, roots, half_, pass.span);
      default: return run_vectorised<join<5, Adjoint>>(data, roots, half_, pass.span);
    }
  }

  // A transform of a few points. `turn` is the first of their roots of unity, and `twice` the next.
  template <int Radix, bool Adjoint>
  static SAFEFFT_INLINE void butterfly(Complex<T> (&z)[Radix], Complex<T> turn, Complex<T> twice) {
    // Outputs k and Radix − k are even ± i·odd, and the adjoint swaps them.
    auto mirror = [&](int k, Complex<T> even, Complex<T> odd) SAFEFFT_LAMBDA {
      z[Adjoint ? Radix - k : k] = even + times_i(odd);
      z[Adjoint ? k : Radix - k] = even - times_i(odd);
    };
    Complex<T> first = z[0], sum = z[1] + z[Radix - 1], gap = z[1] - z[Radix - 1];
    if constexpr (Radix == 2) {
      z[0] = first + z[1];
      z[1] = first - z[1];
    } else if constexpr (Radix == 3) {
      z[0] = first + sum;
      mirror(1, first - sum * T(0.5), gap * turn.im);
    } else if constexpr (Radix == 4) {
      Complex<T> even = first + z[2];
      mirror(3, first - z[2], gap);
      z[0] = even + sum;
      z[2] = even - sum;
    } else {
      Complex<T> inner_sum = z[2] + z[3], inner_gap = z[2] - z[3];
      z[0] = first + sum + inner_sum;
      mirror(1, first + sum * turn.re + inner_sum * twice.re, gap * turn.im + inner_gap * twice.im);
      mirror(2, first + sum * twice.re + inner_sum * turn.re, gap * twice.im - inner_gap * turn.im);
    }
  }

  template <int Radix, bool Adjoint>
  static SAFEFFT_INLINE void join(Complexes<T>* data, const Complex<T>* roots, Index half,
                                  Index span) {
    Index part = 2 * half / Radix, step = part / span;
    Complex<T> turn = roots[part], twice = roots[2 * part % (2 * half)];
    for (Complexes<T>* points = data; points < data + half; points += span * Radix) {
      join_points<Radix, Adjoint, false>(points, span, roots, 0, turn, twice);
      for (Index j = 1; j < span; ++j)
        join_points<Radix, Adjoint, true>(points + j, span, roots, j * step, turn, twice);
    }
  }

  // One butterfly. Point q is turned by roots[q·root] before it, or in the adjoint back after it.
  template <int Radix, bool Adjoint, bool Turned>
  static SAFEFFT_INLINE void join_points(Complexes<T>* points, Index span, const Complex<T>* roots,
                                         Index root, Complex<T> turn, Complex<T> twice) {
    Complex<T> twiddles[Radix];
    for (int q = 1; q < Radix; ++q) twiddles[q] = {roots[q * root].re, roots[q * root].im};
    SAFEFFT_EACH_LANE(lane) {  // hot
      Complex<T> z[Radix];
      _Pragma("GCC unroll 5") for (int q = 0; q < Radix; ++q) {
        z[q] = points[q * span][lane];
        if (Turned && !Adjoint && q > 0) z[q] = twiddles[q] * z[q];
      }
      butterfly<Radix, Adjoint>(z, turn, twice);
      _Pragma("GCC unroll 5") for (int q = 0; q < Radix; ++q) {
        if (Turned && Adjoint && q > 0) z[q] = conj(twiddles[q]) * z[q];
        points[q * span].set(lane, z[q]);
      }
    }
  }

  // Between the transform of the pairs and the spectrum. Points k and half − k hold the sum and
  // the difference of the even and the odd samples' transforms.
  template <bool Adjoint>
  static SAFEFFT_INLINE void untangle(Complexes<T>* data, const Complex<T>* roots, Index half) {
    for (Index k = 0; 2 * k <= half; ++k) {
      Complex<T> twiddle = times_i(conj(roots[k]));
      if (!Adjoint) twiddle = conj(twiddle);
      Complexes<T>&low = data[k], &high = data[half - k];
      SAFEFFT_EACH_LANE(lane) {  // hot
        Complex<T> a = low[lane], b = conj(high[lane]), odd = twiddle * (a - b);
        high.set(lane, conj(a + b - odd));
        low.set(lane, a + b + odd);
      }
    }
  }

  Index half_;
  std::vector<Complex<T>> roots_;  // exp(−2πi·k/size)
  std::vector<Index> places_;
  std::vector<Pass> passes_;
};

}  // namespace safefft::cpu
