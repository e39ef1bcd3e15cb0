// Norms of order 1 and 2 and normalisation, forward and backward: the twin of csrc/cpu/norms.cpp
// for floats. safefft/_norms/kernels.py launches it.
#pragma once

#include "../formulas/guard.h"
#include "grid.cuh"

namespace safefft::cuda {

// A sum of products, at three scales in place of a double. The largest that is finite is accurate.
struct Products {
  static constexpr int kScales = 3;
  float sums[kScales] = {};

  SAFEFFT_INLINE void add(Complex<float> a, Complex<float> b) {
    sums[0] += dot(a * 0x1p96f, b * 0x1p96f);
    sums[1] += dot(a, b);
    sums[2] += dot(a * 0x1p-96f, b * 0x1p-96f);
  }

  SAFEFFT_INLINE void add(const Products& other) {
    SAFEFFT_UNROLL
    for (int i = 0; i < kScales; ++i) sums[i] += other.sums[i];
  }

  // Its exponent is even.
  SAFEFFT_INLINE Wide<float> total() const {
    auto at = [&](int i) { return Wide<float>{sums[i], 192.f * (i - 1)}; };
    return select(abs(sums[0]) < infinity<float>(), at(0),
                  select(abs(sums[1]) < infinity<float>(), at(1), at(2)));
  }
};

SAFEFFT_INLINE Wide<float> moderated(Wide<float> x) {
  return wide(kAny, x.mantissa) * Wide<float>{1, x.exponent};
}

SAFEFFT_INLINE WideComplex<float> operator-(WideComplex<float> a, WideComplex<float> b) {
  auto is_zero = [](Complex<float> z) { return (z.re == 0) & (z.im == 0); };
  float exponent = is_zero(a.mantissa)   ? b.exponent
                   : is_zero(b.mantissa) ? a.exponent
                                         : max(a.exponent, b.exponent);
  a.exponent -= exponent, b.exponent -= exponent;
  return {rounded(a) - rounded(b), exponent};
}

// A squad of threads lies on x as a tile: `team` threads down each of `columns` neighbouring
// vectors. Long vectors are shared by several squads, each with its piece. A first launch then
// leaves the pieces' sums, and a second adds them up and goes on.
template <class Element, int Order>
class Norms {
  enum Task : Index { kNorm, kNormBackward, kNormalize, kNormalizeBackward };
  enum Stage : Index { kWhole, kSums, kResults };
  static constexpr bool is_complex = sizeof(Element) > sizeof(float);

 public:
  struct Parameters {
    Index task, outer, length, inner, parts;  // as in csrc/cpu/norms.h, like the next
    double taper, eps, ord;
    Index columns, team;  // powers of two; the columns of a warp at most
    Index stage, pieces, summands;
    const Element *x, *grad;  // `grad` and `out` are like x,
    Element* out;
    const float* norm_grad;  // and these two like its norms
    float* norm;
    const float* eps_at;  // in place of eps, or null
    float* sums;          // (2, scales, outer, summands, inner)
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    Norms own(p, place);
    p.stage == kResults ? own.add_pieces() : own.add_elements();
    own.each_sum([&](float& sum, Index) { sum = own.across_team(sum); });
    if (own.is_idle_) return;
    p.stage == kSums ? own.leave_sums() : own.write_results();
  }

 private:
  // Finds this thread's vector, and its elements there.
  SAFEFFT_INLINE Norms(const Parameters& p, Place place)
      : p_(p), columns_(p.columns), squad_(columns_ * unsigned(p.team)) {
    unsigned shift = 31 - __clz(columns_), lane = place.thread & (squad_ - 1);
    Index tile = (place.block * kThreads + place.thread) >> (31 - __clz(squad_));
    piece_ = divide(tile, (p.inner + columns_ - 1) >> shift);
    outer_ = divide(piece_, p.pieces);
    member_ = lane >> shift, column_ = tile * columns_ + (lane & (columns_ - 1));
    is_idle_ = outer_ >= p.outer || column_ >= p.inner;
    first_ = (outer_ * p.length + piece_ * p.team + member_) * p.inner + column_;
    step_ = p.pieces * p.team * p.inner;
    end_ = is_idle_ ? 0 : (outer_ + 1) * p.length * p.inner;
  }

  SAFEFFT_INLINE bool has_grad() const { return p_.task == kNormalizeBackward; }

  SAFEFFT_INLINE void add_elements() {
    for (Index i = first_; i < end_;) {
      Products size, along;  // a long run of additions would lose digits
      for (Index stop = min(i + 16 * step_, end_); i < stop; i += step_) {
        Complex<float> x = load(p_.x + i);
        size.add(x, Order == 2 ? x : direction(x));
        if (has_grad()) along.add(x, load(p_.grad + i));
      }
      size_.add(size), along_.add(along);
    }
  }

  // Calls visit(sum, its offset from a piece's first).
  template <class Visit>
  SAFEFFT_INLINE void each_sum(Visit visit) {
    Index plane = p_.outer * p_.summands * p_.inner;
    SAFEFFT_UNROLL
    for (int i = 0; i < Products::kScales; ++i) {
      visit(size_.sums[i], i * plane);
      if (has_grad()) visit(along_.sums[i], (Products::kScales + i) * plane);
    }
  }

  SAFEFFT_INLINE float* sums_of(Index piece) const {
    return p_.sums + (outer_ * p_.summands + piece) * p_.inner + column_;
  }

  SAFEFFT_INLINE void leave_sums() {
    if (member_ == 0) each_sum([&](float sum, Index offset) { sums_of(piece_)[offset] = sum; });
  }

  SAFEFFT_INLINE void add_pieces() {
    for (Index k = member_; k < p_.summands && !is_idle_; k += p_.team)
      each_sum([&](float& sum, Index offset) { sum += sums_of(k)[offset]; });
  }

  // The sum, in a fixed order. The whole block must call it.
  SAFEFFT_INLINE float across_team(float value) const {
    for (unsigned step = columns_; step < min<unsigned>(squad_, kWarp); step *= 2)
      value += __shfl_xor_sync(~0u, value, step);
    if (squad_ <= kWarp) return value;
    __shared__ float values[kThreads];
    __syncthreads();  // an earlier call may still be reading
    values[threadIdx.x] = value;
    __syncthreads();
    const float* own = values + (threadIdx.x & ~(squad_ - 1)) + threadIdx.x % kWarp;
    value = 0;
    for (unsigned i = 0; i < squad_; i += kWarp) value += own[i];
    return value;
  }

  SAFEFFT_INLINE void write_results() const {
    Wide<float> sum = size_.total(), root{sqrt(sum.mantissa), sum.exponent / 2};
    Wide<float> norm = moderated(Order == 2 ? root : sum);
    Index vector = outer_ * p_.inner + column_;
    if (p_.task == kNorm) {
      if (piece_ == 0 && member_ == 0) p_.norm[vector] = rounded(norm);
    } else if (p_.task == kNormBackward) {
      Wide<float> grad = wide(kAny, p_.norm_grad[vector]);
      write([&](Complex<float> x, Index) { return slope(x, norm) * grad; });
    } else {
      normalize(norm);
    }
  }

  SAFEFFT_INLINE void normalize(Wide<float> norm) const {
    float eps = p_.eps_at ? *p_.eps_at : narrow<float>(p_.eps), length = rounded(norm);
    Wide<float> divisor = select(length < eps, wide(kAny, eps), norm);
    if (p_.task == kNormalize) {  // as in torch, −1 − 0i goes to the upper side of the cut
      auto quotient = [&](Complex<float> x, Index) { return wide(kAny, x) / divisor; };
      return write(quotient, is_complex ? 0.f : -0.f);
    }
    // The part of the gradient that leaves the norm alone, over it; or under eps, all over eps.
    Wide<float> share = select(length < eps, {0, 0}, moderated(moderated(along_.total()) / norm));
    float taper = narrow<float>(p_.taper), ratio = length < taper ? length / taper : 1;
    Wide<float> shrink = moderated(wide(kAny, ratio * ratio) / divisor);
    write([&](Complex<float> x, Index i) {
      return (wide(kAny, load(p_.grad + i)) - slope(x, norm) * share) * shrink;
    });
  }

  // Writes value(x, its index) + zero for each element. Adding −0 changes nothing.
  template <class Value>
  SAFEFFT_INLINE void write(Value value, float zero = -0.f) const {
    for (Index i = first_; i < end_; i += step_) {
      Complex<float> z = rounded(value(load(p_.x + i), i)) + Complex<float>{zero, zero};
      if constexpr (is_complex) p_.out[i] = z;
      else p_.out[i] = z.re;
    }
  }

  static SAFEFFT_INLINE Complex<float> load(const float* x) { return {*x, 0}; }
  static SAFEFFT_INLINE Complex<float> load(const Aligned<float>* z) { return Aligned<float>(*z); }

  static SAFEFFT_INLINE Complex<float> direction(Complex<float> x) {
    return is_complex ? Split<float>(kAny, x).direction : Complex<float>{sign(x.re), 0};
  }

  // Of the norm, by one element.
  static SAFEFFT_INLINE WideComplex<float> slope(Complex<float> x, Wide<float> norm) {
    return Order == 2 ? wide(kAny, x) / nonzero(norm) : WideComplex<float>{direction(x), 0};
  }

  const Parameters& p_;
  unsigned columns_, squad_, member_;
  Index outer_, column_, piece_;
  Index first_, step_, end_;  // of its elements in x
  bool is_idle_;
  Products size_, along_;  // Σ|x|^Order, and x·grad
};

}  // namespace safefft::cuda
