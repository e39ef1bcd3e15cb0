// A real FFT of several frames at once, one in each lane of a vector.
//
// Every loop then runs across the lanes, so nothing is ever shuffled, and no frame's rounding
// depends on its neighbours.
#pragma once

#include <cmath>
#include <map>
#include <memory>
#include <vector>

#include "vectors.h"

namespace safefft::cpu {

// The transform of `size` = 2·half samples, by a complex one of their `half` pairs, in place.
// Samples 2i and 2i + 1 are the parts of point `places()[i]`; the spectrum fills half + 1 points.
template <class T, int N = kLanes<T>>
class RealTransform {
 public:
  using Point = Complexes<T, N>;

  // `half` has no prime factor over 7.
  explicit RealTransform(Index size) : half_(size / 2), roots_(size), places_(half_) {
    for (Index k = 0; k < size; ++k) {
      double angle = -4 * Format<double>::half_pi * k / size;
      roots_[k] = {T(std::cos(angle)), T(std::sin(angle))};
    }
    Index span = 1;
    for (Index radix : {7, 5, 3, kEven, 4, 2}) {
      for (; half_ / span % radix == 0; span *= radix) passes_.push_back({radix, span});
    }
    for (Index i = 0; i < half_; ++i) {  // reverse the digits
      Index rest = i;
      for (auto pass = passes_.rbegin(); pass != passes_.rend(); rest /= pass++->radix)
        places_[i] += rest % pass->radix * pass->span;
    }
  }

  SAFEFFT_INLINE const Index* places() const { return places_.data(); }

  // Samples to twice their spectrum.
  void forward(Point* data) const {
    run_passes<false>(data, half_, passes_.size());
    data[half_] = data[0];
    run_lanes<N, untangle<false>>(data, roots_.data(), half_);
  }

  // The transpose of `forward`.
  void adjoint(Point* data) const {
    run_lanes<N, untangle<true>>(data, roots_.data(), half_);
    SAFEFFT_EACH_LANE(lane) data[0].set(lane, data[0][lane] + data[half_][lane]);
    run_passes<true>(data, half_, passes_.size());
  }

 private:
  static constexpr int kEven = N > kLanes<T> ? 8 : 4;  // the largest radix that registers hold

  // Joins `radix` transforms of `span` points each.
  struct Pass {
    Index radix, span;
  };

  // The first `count` passes over some points: a part at a time, until one fits the L1 cache.
  template <bool Adjoint>
  void run_passes(Point* data, Index points, Index count) const {
    if (count == 0) return;
    Pass last = passes_[count - 1];
    Index part = points * sizeof(*data) > 20000 ? last.span : points;
    if (Adjoint) run<true>(last, data, points);
    for (Index at = 0; at < points; at += part) run_passes<Adjoint>(data + at, part, count - 1);
    if (!Adjoint) run<false>(last, data, points);
  }

  template <bool Adjoint>
  void run(Pass pass, Point* data, Index points) const {
    Index step = 2 * half_ / (pass.radix * pass.span);
    const Complex<T>* roots = roots_.data();
    switch (pass.radix) {
      case 2: return run_lanes<N, join<2, Adjoint>>(data, roots, points, pass.span, step);
      case 3: return run_lanes<N, join<3, Adjoint>>(data, roots, points, pass.span, step);
      case 4: return run_lanes<N, join<4, Adjoint>>(data, roots, points, pass.span, step);
      case 5: return run_lanes<N, join<5, Adjoint>>(data, roots, points, pass.span, step);
      case 7: return run_lanes<N, join<7, Adjoint>>(data, roots, points, pass.span, step);
      default: return run_lanes<N, join<kEven, Adjoint>>(data, roots, points, pass.span, step);
    }
  }

  template <int Radix, bool Adjoint>
  static SAFEFFT_INLINE void join(Point* data, const Complex<T>* roots, Index count, Index span,
                                  Index step) {
    for (Point* points = data; points < data + count; points += span * Radix) {
      join_points<Radix, Adjoint, false>(points, span, roots, 0);
      for (Index j = 1; j < span; ++j)
        join_points<Radix, Adjoint, true>(points + j, span, roots, j * step);
    }
  }

  // One butterfly. Point q is turned by roots[q·root] before it, or in the adjoint back after it.
  template <int Radix, bool Adjoint, bool Turned>
  static SAFEFFT_INLINE void join_points(Point* points, Index span, const Complex<T>* roots,
                                         Index root) {
    Complex<T> twiddles[Radix];
    for (int q = 1; q < Radix; ++q) twiddles[q] = {roots[q * root].re, roots[q * root].im};
    // Written out, so that no sign is flipped in a register of its own.
    auto turned = [&](int q, Complex<T> z) SAFEFFT_LAMBDA {
      if (!Turned || q == 0) return z;
      T re = twiddles[q].re, im = twiddles[q].im;
      return Complex<T>{fma(re, z.re, -(im * z.im)), fma(re, z.im, im * z.re)};
    };
    SAFEFFT_EACH_LANE(lane) {  // hot
      auto in = [&](int q) SAFEFFT_LAMBDA {
        return Adjoint ? swapped(points[q * span][lane]) : turned(q, points[q * span][lane]);
      };
      dft<Radix>(in, [&](int q, Complex<T> z) SAFEFFT_LAMBDA {
        points[q * span].set(lane, Adjoint ? swapped(turned(q, z)) : z);
      });
    }
  }

  // Between the transform of the pairs and the spectrum. Points k and half − k hold the sum and
  // the difference of the even and the odd samples' transforms.
  template <bool Adjoint>
  static SAFEFFT_INLINE void untangle(Point* data, const Complex<T>* roots, Index half) {
    for (Index k = 0; 2 * k <= half; ++k) {
      Complex<T> twiddle = times_i(conj(roots[k]));
      if (!Adjoint) twiddle = conj(twiddle);
      Point &low = data[k], &high = data[half - k];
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

// Its tables take longer to make than a short signal takes to transform, so a thread keeps a few.
template <class T, int N = kLanes<T>>
std::shared_ptr<const RealTransform<T, N>> transform_of(Index size) {
  thread_local std::map<Index, std::shared_ptr<const RealTransform<T, N>>> made;
  thread_local Index points = 0;  // of all that are kept
  if (auto found = made.find(size); found != made.end()) return found->second;
  auto transform = std::make_shared<RealTransform<T, N>>(size);
  if (size > 1 << 16) return transform;
  if (points + size > 1 << 17) made.clear(), points = 0;
  points += size;
  return made[size] = transform;
}

}  // namespace safefft::cpu
