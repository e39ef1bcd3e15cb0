// A real FFT of several frames at once, one in each lane of a vector.
//
// Every loop then runs across the lanes, so nothing is ever shuffled, and no frame's rounding
// depends on its neighbours. The number of lanes is fixed, so every target gives the same bits.
#pragma once

#include <cmath>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "../formulas/complex.h"
#include "targets.h"

// A loop over the lanes. It must stay a loop to become one vector operation.
#ifdef __clang__
#define SAFEFFT_STAY_A_LOOP _Pragma("clang loop unroll(disable) vectorize_width(kLanes<T>)")
#define SAFEFFT_SHUFFLE __builtin_shufflevector
#else
#define SAFEFFT_STAY_A_LOOP _Pragma("GCC unroll 1")
#define SAFEFFT_SHUFFLE(a, b, ...) __builtin_shuffle(a, b, decltype(a < b){__VA_ARGS__})
#endif
#define SAFEFFT_EACH_LANE(lane) \
  SAFEFFT_INDEPENDENT SAFEFFT_STAY_A_LOOP for (int lane = 0; lane < kLanes<T>; ++lane)
#define SAFEFFT_UNROLLED _Pragma("GCC unroll 8")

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

// kLanes × kLanes numbers, in registers.
template <class T>
struct Square {
  static constexpr int n = kLanes<T>, half = n / 2;
  typedef T Row __attribute__((vector_size(32)));
  Row rows[n];

  static SAFEFFT_INLINE void load(Row& row, const T* from) { std::memcpy(&row, from, 32); }
  static SAFEFFT_INLINE void store(const Row& row, T* to) { std::memcpy(to, &row, 32); }

  // Each quarter is transposed by interleaving its rows, and then two of them swap places. Only
  // that last step crosses the middle of a vector, which is slow.
  SAFEFFT_INLINE void transpose() {
    Row next[n];
    SAFEFFT_UNROLLED for (int round = 0; round < half / 2; ++round) {
      SAFEFFT_UNROLLED for (int i = 0; i < n; i += 2) {
        int first = i / half * half + i % half / 2;
        const Row &a = rows[first], &b = rows[first + half / 2];
        if constexpr (n == 8) {
          next[i] = SAFEFFT_SHUFFLE(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
          next[i + 1] = SAFEFFT_SHUFFLE(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
        } else {
          next[i] = SAFEFFT_SHUFFLE(a, b, 0, 4, 2, 6);
          next[i + 1] = SAFEFFT_SHUFFLE(a, b, 1, 5, 3, 7);
        }
      }
      SAFEFFT_UNROLLED for (int i = 0; i < n; ++i) rows[i] = next[i];
    }
    SAFEFFT_UNROLLED for (int i = 0; i < half; ++i) {
      const Row &a = next[i], &b = next[i + half];
      if constexpr (n == 8) {
        rows[i] = SAFEFFT_SHUFFLE(a, b, 0, 1, 2, 3, 8, 9, 10, 11);
        rows[i + half] = SAFEFFT_SHUFFLE(a, b, 4, 5, 6, 7, 12, 13, 14, 15);
      } else {
        rows[i] = SAFEFFT_SHUFFLE(a, b, 0, 1, 4, 5);
        rows[i + half] = SAFEFFT_SHUFFLE(a, b, 2, 3, 6, 7);
      }
    }
  }
};

// Copies a square, transposed. The strides are those of its rows.
template <class T>
SAFEFFT_INLINE void transpose(const T* from, Index from_stride, T* to, Index to_stride) {
  Square<T> square;
  SAFEFFT_UNROLLED for (int i = 0; i < square.n; ++i)
    square.load(square.rows[i], from + i * from_stride);
  square.transpose();
  SAFEFFT_UNROLLED for (int i = 0; i < square.n; ++i)
    square.store(square.rows[i], to + i * to_stride);
}

// The transform of `size` = 2·half samples, by a complex one of their `half` pairs, in place.
// Samples 2i and 2i + 1 are the parts of point `places()[i]`; the spectrum fills half + 1 points.
template <class T>
class RealTransform {
 public:
  // `half` has no prime factor over 7.
  explicit RealTransform(Index size) : half_(size / 2), roots_(size), places_(half_) {
    for (Index k = 0; k < size; ++k) {
      double angle = -4 * Format<double>::half_pi * k / size;
      roots_[k] = {T(std::cos(angle)), T(std::sin(angle))};
    }
    Index span = 1;
    for (Index radix : {7, 5, 3, 4, 2}) {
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
  void forward(Complexes<T>* data) const {
    run_passes<false>(data, half_, passes_.size());
    data[half_] = data[0];
    run_vectorised<untangle<false>>(data, roots_.data(), half_);
  }

  // The transpose of `forward`.
  void adjoint(Complexes<T>* data) const {
    run_vectorised<untangle<true>>(data, roots_.data(), half_);
    SAFEFFT_EACH_LANE(lane) data[0].set(lane, data[0][lane] + data[half_][lane]);
    run_passes<true>(data, half_, passes_.size());
  }

 private:
  // Joins `radix` transforms of `span` points each.
  struct Pass {
    Index radix, span;
  };

  // The first `count` passes over some points: a part at a time, until one fits the L1 cache.
  template <bool Adjoint>
  void run_passes(Complexes<T>* data, Index points, Index count) const {
    if (count == 0) return;
    Pass last = passes_[count - 1];
    Index part = points * sizeof(*data) > 20000 ? last.span : points;
    if (Adjoint) run<true>(last, data, points);
    for (Index at = 0; at < points; at += part) run_passes<Adjoint>(data + at, part, count - 1);
    if (!Adjoint) run<false>(last, data, points);
  }

  template <bool Adjoint>
  void run(Pass pass, Complexes<T>* data, Index points) const {
    Index step = 2 * half_ / (pass.radix * pass.span);
    const Complex<T>* roots = roots_.data();
    switch (pass.radix) {
      case 2: return run_vectorised<join<2, Adjoint>>(data, roots, points, pass.span, step);
      case 3: return run_vectorised<join<3, Adjoint>>(data, roots, points, pass.span, step);
      case 4: return run_vectorised<join<4, Adjoint>>(data, roots, points, pass.span, step);
      case 5: return run_vectorised<join<5, Adjoint>>(data, roots, points, pass.span, step);
      default: return run_vectorised<join<7, Adjoint>>(data, roots, points, pass.span, step);
    }
  }

  // z·root, or z·conj(root). Written out, so that no sign is flipped in a register of its own.
  template <bool Back>
  static SAFEFFT_INLINE Complex<T> turned(Complex<T> z, Complex<T> root) {
    T a = root.im * z.im, b = root.im * z.re;
    return {fma(root.re, z.re, Back ? a : -a), fma(root.re, z.im, Back ? -b : b)};
  }

  // A transform of a few points, given their roots of unity.
  template <int Radix, bool Adjoint>
  static SAFEFFT_INLINE void butterfly(Complex<T> (&z)[Radix], const Complex<T> (&turns)[Radix]) {
    // Outputs k and Radix − k are even ± i·odd, and the adjoint swaps them.
    auto mirror = [&](int k, Complex<T> even, Complex<T> odd) SAFEFFT_LAMBDA {
      z[Adjoint ? Radix - k : k] = even + times_i(odd);
      z[Adjoint ? k : Radix - k] = even - times_i(odd);
    };
    Complex<T> first = z[0];
    if constexpr (Radix == 2) {
      z[0] = first + z[1];
      z[1] = first - z[1];
    } else if constexpr (Radix == 4) {
      Complex<T> even = first + z[2], sum = z[1] + z[3];
      mirror(3, first - z[2], z[1] - z[3]);
      z[0] = even + sum;
      z[2] = even - sum;
    } else {
      Complex<T> sums[Radix / 2 + 1], gaps[Radix / 2 + 1];
      SAFEFFT_UNROLLED for (int j = 1; j <= Radix / 2; ++j) {
        sums[j] = z[j] + z[Radix - j];
        gaps[j] = z[j] - z[Radix - j];
        z[0] = z[0] + sums[j];
      }
      SAFEFFT_UNROLLED for (int k = 1; k <= Radix / 2; ++k) {
        Complex<T> even = fma(sums[1], turns[k].re, first), odd = gaps[1] * turns[k].im;
        SAFEFFT_UNROLLED for (int j = 2; j <= Radix / 2; ++j) {
          even = fma(sums[j], turns[j * k % Radix].re, even);
          odd = fma(gaps[j], turns[j * k % Radix].im, odd);
        }
        mirror(k, even, odd);
      }
    }
  }

  template <int Radix, bool Adjoint>
  static SAFEFFT_INLINE void join(Complexes<T>* data, const Complex<T>* roots, Index count,
                                  Index span, Index step) {
    Index part = step * span;
    Complex<T> turns[Radix];
    for (int q = 0; q < Radix; ++q) turns[q] = {roots[q * part].re, roots[q * part].im};
    for (Complexes<T>* points = data; points < data + count; points += span * Radix) {
      join_points<Radix, Adjoint, false>(points, span, roots, 0, turns);
      for (Index j = 1; j < span; ++j)
        join_points<Radix, Adjoint, true>(points + j, span, roots, j * step, turns);
    }
  }

  // One butterfly. Point q is turned by roots[q·root] before it, or in the adjoint back after it.
  template <int Radix, bool Adjoint, bool Turned>
  static SAFEFFT_INLINE void join_points(Complexes<T>* points, Index span, const Complex<T>* roots,
                                         Index root, const Complex<T> (&turns)[Radix]) {
    Complex<T> twiddles[Radix];
    for (int q = 1; q < Radix; ++q) twiddles[q] = {roots[q * root].re, roots[q * root].im};
    SAFEFFT_EACH_LANE(lane) {  // hot
      Complex<T> z[Radix];
      SAFEFFT_UNROLLED for (int q = 0; q < Radix; ++q) {
        z[q] = points[q * span][lane];
        if (Turned && !Adjoint && q > 0) z[q] = turned<false>(z[q], twiddles[q]);
      }
      butterfly<Radix, Adjoint>(z, turns);
      SAFEFFT_UNROLLED for (int q = 0; q < Radix; ++q) {
        if (Turned && Adjoint && q > 0) z[q] = turned<true>(z[q], twiddles[q]);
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

// Its tables take longer to make than a short signal takes to transform, so a thread keeps a few.
template <class T>
std::shared_ptr<const RealTransform<T>> transform_of(Index size) {
  thread_local std::map<Index, std::shared_ptr<const RealTransform<T>>> made;
  thread_local Index points = 0;  // of all that are kept
  if (auto found = made.find(size); found != made.end()) return found->second;
  auto transform = std::make_shared<RealTransform<T>>(size);
  if (size > 1 << 16) return transform;
  if (points + size > 1 << 17) made.clear(), points = 0;
  points += size;
  return made[size] = transform;
}

}  // namespace safefft::cpu
