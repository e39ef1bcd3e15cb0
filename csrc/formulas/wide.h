// Numbers with a separate exponent, whose products cannot overflow or underflow on the way.
#pragma once

#include "complex.h"

namespace safefft {

// A number is moderate if it is 0, or its size lies between the format's `least_moderate` and
// `most_moderate`. Then a·b/(c·d) of any four is still normal.
//
// Moderate numbers are never scaled. So where a loop has seen no others, it runs a formula's
// kModerate instance, from which the compiler drops all scaling, and gets the very same bits.
enum Range { kAny, kModerate };

// mantissa · 2^exponent. The mantissa is T or Complex<T>, and moderate when fresh from `wide`.
template <class T, class Mantissa = T>
struct Wide {
  Mantissa mantissa;
  T exponent;
};

template <class T>
using WideComplex = Wide<T, Complex<T>>;

// The power of two that makes a + i·b moderate. It and its reciprocal are normal.
template <class T>
struct Scale {
  T value = 1, reciprocal = 1, exponent = 0;

  SAFEFFT_INLINE Scale(Range range, T a, T b = 0) {
    if (range == kModerate) return;
    using Signed = typename Format<T>::Signed;
    constexpr Signed unit = kExponentUnit<T>, one = Format<T>::bias * unit;
    Signed size = max<Signed>(bits(abs(a)), bits(abs(b)));
    Signed least = bits(Format<T>::least_moderate), most = bits(Format<T>::most_moderate);
    bool moderate = (size == 0) | ((size >= least) & (size <= most));
    Signed field = moderate ? +one : clamp<Signed>(size & kExponentField<T>, +unit, 2 * one - unit);
    value = bit_cast<T>(field);
    reciprocal = bit_cast<T>(2 * one - field);
    exponent = exponent_of<T>(field);
  }
};

template <class T>
SAFEFFT_INLINE Wide<T> wide(Range range, T x) {
  Scale<T> scale(range, x);
  return {x * scale.reciprocal, scale.exponent};
}

template <class T>
SAFEFFT_INLINE WideComplex<T> wide(Range range, Complex<T> z) {
  Scale<T> scale(range, z.re, z.im);
  return {z * scale.reciprocal, scale.exponent};
}

// Round to the format, once. Two factors reach from the subnormals to infinity; one would not.
template <class T, class Mantissa>
SAFEFFT_INLINE Mantissa rounded(Wide<T, Mantissa> x) {
  using Signed = typename Format<T>::Signed;
  constexpr int bias = Format<T>::bias, shift = Format<T>::fraction_bits;
  // The low bits of `sum` are the two biased exponents added up. Integers clamp faster.
  Bits<T> sum = clamp<Signed>(bits(x.exponent + (kRounder<T> + 2 * bias)), bits(kRounder<T> + 2),
                              bits(kRounder<T> + 4 * bias));
  return x.mantissa * bit_cast<T>((sum / 2) << shift) * bit_cast<T>((sum - sum / 2) << shift);
}

// A double as high + low, in the format T.
template <class T>
struct Narrowed {
  T high, low;

  SAFEFFT_INLINE explicit Narrowed(double x) {
    if constexpr (kAvoidsDouble<T>) {  // from its sign, exponent, and two pieces of its fraction
      unsigned upper = bits(x) >> 32, lower = bits(x), field = upper >> 20 & 0x7ff;
      T first = bit_cast<T>(bits(T(1)) | (upper & 0xfffff) << 3 | lower >> 29);
      T second = T(lower & 0x1fffffff) * 0x1p-52f, sum = first + second;
      T exponent = T(int(field) - 1023);
      high = flip_sign(rounded(Wide<T>{sum, exponent}), upper);
      low = flip_sign(rounded(Wide<T>{second - (sum - first), exponent}), upper);
      if (field == 0x7ff && sum != 1) high = high - high;  // NaN
    } else {
      high = T(x), low = T(x - high);
    }
  }
};

// T(x)
template <class T>
SAFEFFT_INLINE T narrow(double x) { return Narrowed<T>(x).high; }

// The same exponent under another mantissa.
template <class T, class Old, class New>
SAFEFFT_INLINE Wide<T, New> rescaled(Wide<T, Old> x, New mantissa) {
  return {mantissa, x.exponent};
}

template <class T, class A, class B>
SAFEFFT_INLINE Wide<T, A> operator*(Wide<T, A> a, Wide<T, B> b) {
  return {a.mantissa * b.mantissa, a.exponent + b.exponent};
}
template <class T, class A>
SAFEFFT_INLINE Wide<T, A> operator/(Wide<T, A> a, Wide<T> b) {
  return {a.mantissa / b.mantissa, a.exponent - b.exponent};
}

// Products with a plain factor of moderate size, such as a direction.
template <class T, class A>
SAFEFFT_INLINE Wide<T, A> operator*(Wide<T, A> a, T x) { return rescaled(a, a.mantissa * x); }
template <class T, class A>
SAFEFFT_INLINE WideComplex<T> operator*(Complex<T> z, Wide<T, A> a) {
  return rescaled(a, z * a.mantissa);
}
template <class T>
SAFEFFT_INLINE Wide<T> dot(Complex<T> z, WideComplex<T> a) {
  return rescaled(a, dot(z, a.mantissa));
}
template <class T>
SAFEFFT_INLINE Wide<T> cross(Complex<T> z, WideComplex<T> a) {
  return rescaled(a, cross(z, a.mantissa));
}

// x, but some positive number in place of 0: a divisor for what is 0 there anyway.
template <class T>
SAFEFFT_INLINE Wide<T> nonzero(Wide<T> x) {
  return rescaled(x, x.mantissa == 0 ? T(1) : x.mantissa);
}

template <class T>
SAFEFFT_INLINE Wide<T> select(bool first, Wide<T> a, Wide<T> b) {
  return {first ? a.mantissa : b.mantissa, first ? a.exponent : b.exponent};
}

}  // namespace safefft
