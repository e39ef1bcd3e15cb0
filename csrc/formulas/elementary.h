// atan2, sine and cosine, logarithm and power as polynomials, since libm calls do not vectorise.
// docs/accuracy.md has the measured error of each op built on them.
#pragma once

#include "polynomials.h"
#include "wide.h"

namespace safefft {

// atan2(z.im, z.re), with C99's signed zeros and infinities.
template <class T>
SAFEFFT_INLINE T argument(Complex<T> z) {
  // Sizes are ordered like their bits, which take fewer instructions to compare.
  using Signed = typename Format<T>::Signed;
  Signed x = bits(abs(z.re)), y = bits(abs(z.im));
  T small = bit_cast<T>(min(x, y)), large = bit_cast<T>(max(x, y));
  T a = small / large;
  a = small == large ? (large == 0 ? T(0) : T(1)) : a;  // 0/0 and ∞/∞
  a = flip_sign(a, Bits<T>(x - y) ^ bits(z.re));
  T quarters = y > x ? T(1) : 1 - copysign(T(1), z.re);
  T square = a * a;
  T tail = fma(a * square, atan_polynomial(square), quarters * Format<T>::half_pi_2);
  return copysign(fma(quarters, Format<T>::half_pi, a + tail), z.im);
}

// An angle in radians. A loop that has seen no huge one says so with a constant, which removes
// the libm branch and lets it vectorise.
template <class T>
struct Angle {
  T radians;
  bool may_be_huge;

  SAFEFFT_INLINE bool is_huge() const {
    return may_be_huge && abs(radians) > Format<T>::huge_angle;
  }
};

// x − quarters·π/2, with π/2 to three times the format's precision (Cody and Waite's method).
template <class T>
SAFEFFT_INLINE T minus_quarter_turns(T x, T quarters) {
  x = fma(-quarters, Format<T>::half_pi, x);
  x = fma(-quarters, Format<T>::half_pi_2, x);
  return fma(-quarters, Format<T>::half_pi_3, x);
}

// The z of exp(z), whose imaginary part is an angle.
template <class T>
struct Exponent {
  T re;
  Angle<T> im;
};

// exp(i·a), for |a| ≤ π/4, turned by the number of quarters in the low bits of `nearest`.
template <class T>
SAFEFFT_INLINE Complex<T> turned_phasor(T a, T nearest) {
  T square = a * a, sine = fma(a * square, sin_polynomial(square), a);
  T cosine = fma(square, cos_polynomial(square), T(1));

  // The two low bits count quarter turns: the first swaps the parts, the second flips signs.
  constexpr int to_sign = 8 * sizeof(T) - 2;
  Bits<T> quarters = bits(nearest), swap = (bits(sine) ^ bits(cosine)) & (0 - (quarters & 1));
  return {bit_cast<T>(bits(cosine) ^ swap ^ (((quarters + 1) & 2) << to_sign)),
          bit_cast<T>(bits(sine) ^ swap ^ ((quarters & 2) << to_sign))};
}

// exp(i·angle)
template <class T>
SAFEFFT_INLINE Complex<T> phasor(Angle<T> angle) {
  T x = angle.radians;
  if (angle.is_huge()) return {libm_cos(x), libm_sin(x)};
  T nearest = fma(x, 1 / Format<T>::half_pi, kRounder<T>);
  Complex<T> z = turned_phasor(minus_quarter_turns(x, nearest - kRounder<T>), nearest);
  return {z.re, x == 0 ? x : z.im};  // keeps −0
}

// x less an even number, in [−1, 1], and exact. An infinity counts as even.
template <class T>
SAFEFFT_INLINE T modulo_two(T x) {
  constexpr T whole = T(kExponentUnit<T>);  // from here on, every number is
  T half = abs(x) / 2;
  return half >= whole ? T(0) : x - copysign(2 * ((half + whole) - whole), x);
}

// exp(iπx). Rounding πx would lose digits.
template <class T>
SAFEFFT_INLINE Complex<T> half_turns(T x) {
  T quarters = 2 * modulo_two(x), nearest = quarters + kRounder<T>;
  T rest = quarters - (nearest - kRounder<T>) + (x - x);  // NaN at an infinity
  return turned_phasor(fma(rest, Format<T>::half_pi, rest * Format<T>::half_pi_2), nearest);
}

// The same angle in [−π, π].
template <class T>
SAFEFFT_INLINE T wrapped(Angle<T> angle) {
  if (angle.is_huge()) return argument(phasor(angle));
  constexpr T pi = 2 * Format<T>::half_pi;
  T x = angle.radians, turns = nearest_integer(x * (T(0.5) / pi));
  // Next to an odd multiple of π the product above can round to the wrong turn.
  T first = minus_quarter_turns(x, 4 * turns);
  turns += abs(first) > pi ? copysign(T(1), first) : T(0);
  return abs(x) <= pi ? x : clamp(minus_quarter_turns(x, 4 * turns), -pi, +pi);
}

// whole + fraction, with |fraction| ≤ 1/2. One sum would lose the digits that a power needs.
template <class T>
struct Logarithm {
  T whole, fraction;
};

// log2 of a positive, finite x. `tail` holds further digits of its mantissa.
template <class T>
SAFEFFT_INLINE Logarithm<T> log2(Wide<T> x, T tail = 0) {
  T k = exponent_of<T>(bits(x.mantissa) + (bits(T(1)) - bits(T(0.70710678118654752))));
  T shrink = two_to(-k), m = x.mantissa * shrink;  // between √½ and √2
  T a = fma(tail, shrink, m - 1) / (m + 1);
  return {x.exponent + k, a * log2_polynomial(a * a)};
}

template <class T>
SAFEFFT_INLINE T log(Wide<T> x, T tail = 0) {
  Logarithm<T> l = log2(x, tail);
  return (l.whole + l.fraction) * T(0.69314718055994531);
}

// (atanh(a)/a − 1)/a² = 1/3 + a²/5 + …, from term K on, for the a of `log2`.
template <int K = 1, class T>
SAFEFFT_INLINE T atanh_series(T square) {
  if constexpr (K == (sizeof(T) == sizeof(float) ? 5 : 11)) return T(1.0 / (2 * K + 1));
  else return fma(square, atanh_series<K + 1>(square), T(1.0 / (2 * K + 1)));
}

// log2(x) = whole + fraction + error: with digits enough for a power of any size.
template <class T>
struct LongLogarithm : Logarithm<T> {
  using Logarithm<T>::whole, Logarithm<T>::fraction;
  T error;

  SAFEFFT_INLINE explicit LongLogarithm(Wide<T> x, T tail = 0) : Logarithm<T>(log2(x)) {
    constexpr double factor = 2.8853900817779268, rest_of_it = 4.0710547481862066e-17;  // 2/ln 2
    constexpr T high = T(factor), low = T((factor - high) + rest_of_it);
    T shrink = two_to(x.exponent - whole), m = x.mantissa * shrink;
    T a = fma(tail, shrink, m - 1) / (m + 1), square = a * a;
    T a_error = fma(tail * shrink, 1 - a, fma(-a, m - 1, m - 1 - 2 * a)) * (1 - a) / 2;
    fraction = high * a;
    error = fma(high, a, -fraction) + fma(low, a, high * a_error * (1 + square));
    error = fma(fraction * square, atanh_series(square), error);
  }

  SAFEFFT_INLINE T sum() const { return whole + (fraction + error); }
};

// exp(x) = (1 + excess)·2^whole, for an x that is not far outside the format's range.
template <class T>
struct Exponential {
  T whole, excess;

  SAFEFFT_INLINE explicit Exponential(T x) {
    constexpr double log2_e = 1.4426950408889634, rest_of_it = 2.0355273740931033e-17;
    constexpr T high = T(log2_e), low = T((log2_e - high) + rest_of_it);
    whole = nearest_integer(x * high);
    T rest = fma(x, low, fma(x, high, -whole));
    excess = rest * exp2_polynomial(rest);
  }
};

// A power, as high + low: its rounding error would be multiplied by log(x), up to 745.
template <class T>
struct Power {
  T high, low;

  // p/2 + shift: the power of a square.
  static SAFEFFT_INLINE Power half_of(double p, T shift = 0) { return Power(p, shift, T(0.5)); }

  // scale·p + shift, for a small whole shift
  SAFEFFT_INLINE explicit Power(double p, T shift = 0, T scale = 1) {
    if constexpr (kAvoidsDouble<T>) {
      Narrowed<T> parts(p);
      set<T>(parts.high * scale, shift, parts.low * scale);
    } else {
      set<double>(p * scale, shift, 0);
    }
  }

 private:
  template <class Sum>
  SAFEFFT_INLINE void set(Sum a, Sum b, Sum rest) {
    Sum sum = a + b, lost = abs(a) > abs(b) ? (a - sum) + b : (b - sum) + a;
    high = T(sum);
    low = T((sum - high) + lost + rest);
  }
};

// x^p for x ≥ 0, with 0^p = 0 at every p.
template <class T>
SAFEFFT_INLINE Wide<T> pow(Range range, Wide<T> x, Power<T> p, T tail = 0) {
  // A CPU works out large powers of a float in double. A GPU takes a longer logarithm.
  LongLogarithm<T> longer(x, tail);
  Logarithm<T> l = kAvoidsDouble<T> ? longer : log2(x, tail);
  T sum = kAvoidsDouble<T> ? longer.sum() : l.whole + l.fraction;
  T whole = nearest_integer(p.high * sum);
  T rest = fma(p.low, sum, fma(p.high, l.fraction, fma(p.high, l.whole, -whole)));
  if constexpr (kAvoidsDouble<T>) rest = fma(p.high, longer.error, rest);
  if (range == kAny) rest = clamp(rest, T(-1), T(1));  // larger only where x is infinite
  return {x.mantissa > 0 ? fma(rest, exp2_polynomial(rest), T(1)) : x.mantissa, whole};
}

}  // namespace safefft
