// The two floating-point formats, and branch-free helpers over them.
#pragma once

#include "config.h"

namespace safefft {

template <class T>
struct Format;

template <>
struct Format<float> {
  using Bits = unsigned;
  using Signed = int;
  static constexpr int fraction_bits = 23, bias = 127;
  static constexpr float half_pi = 0x1.921fb6p0f, half_pi_2 = -0x1.777a5cp-25f,
                         half_pi_3 = -0x1.ee59dap-50f;
  static constexpr float huge_angle = 0x1p16f;  // beyond it, three terms of π/2 are too few
  static constexpr float least_moderate = 0x1p-40f, most_moderate = 0x1p20f;
};

template <>
struct Format<double> {
  using Bits = unsigned long long;
  using Signed = long long;
  static constexpr int fraction_bits = 52, bias = 1023;
  static constexpr double half_pi = 0x1.921fb54442d18p0, half_pi_2 = 0x1.1a62633145c07p-54,
                          half_pi_3 = -0x1.f1976b7ed8fbcp-110;
  static constexpr double huge_angle = 0x1p36;
  static constexpr double least_moderate = 0x1p-340, most_moderate = 0x1p160;
};

template <class T>
using Bits = typename Format<T>::Bits;

// The lowest bit of the exponent field, and the whole field.
template <class T>
constexpr Bits<T> kExponentUnit = Bits<T>(1) << Format<T>::fraction_bits;
template <class T>
constexpr Bits<T> kExponentField = (2 * Format<T>::bias + 1) * kExponentUnit<T>;

// Adding this rounds to an integer, and leaves that integer in the low bits.
template <class T>
constexpr T kRounder = T(1.5) * kExponentUnit<T>;

template <class T>
SAFEFFT_INLINE Bits<T> bits(T x) { return bit_cast<Bits<T>>(x); }

template <class T>
SAFEFFT_INLINE T infinity() { return bit_cast<T>(kExponentField<T>); }

template <class T>
SAFEFFT_INLINE T least_normal() { return bit_cast<T>(kExponentUnit<T>); }

template <class T>
SAFEFFT_INLINE bool is_infinite(T x) { return abs(x) == infinity<T>(); }

// Unlike fmin and fmax these vectorise. A NaN in `a` comes back.
template <class T>
SAFEFFT_INLINE T min(T a, T b) { return b < a ? b : a; }
template <class T>
SAFEFFT_INLINE T max(T a, T b) { return b > a ? b : a; }
template <class T>
SAFEFFT_INLINE T clamp(T x, T low, T high) { return min(max(x, low), high); }

// −x where `flip` has its sign bit set, else x.
template <class T>
SAFEFFT_INLINE T flip_sign(T x, Bits<T> flip) {
  return bit_cast<T>(bits(x) ^ (flip & bits(-T(0))));
}

// ±1, with 0 and NaN unchanged.
template <class T>
SAFEFFT_INLINE T sign(T x) { return abs(x) > 0 ? copysign(T(1), x) : x; }

template <class T>
SAFEFFT_INLINE T nearest_integer(T x) { return (x + kRounder<T>) - kRounder<T>; }

// The unbiased exponent in the bits of a positive number. It comes back as a float, since AVX2
// cannot convert between doubles and 64-bit integers.
template <class T>
SAFEFFT_INLINE T exponent_of(Bits<T> positive) {
  constexpr T unit = T(kExponentUnit<T>);
  return bit_cast<T>((positive >> Format<T>::fraction_bits) | bits(unit)) -
         (unit + Format<T>::bias);
}

// 2^k, for an integer k in the normal range.
template <class T>
SAFEFFT_INLINE T two_to(T k) {
  return bit_cast<T>(bits(k + (kRounder<T> + Format<T>::bias)) << Format<T>::fraction_bits);
}

// c0 + c1·x + c2·x² + …
template <class T>
SAFEFFT_INLINE T horner(T, T last) { return last; }
template <class T, class... Rest>
SAFEFFT_INLINE T horner(T x, T first, Rest... rest) { return fma(horner(x, rest...), x, first); }

}  // namespace safefft
