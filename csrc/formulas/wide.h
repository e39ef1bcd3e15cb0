// Numbers with a separate exponent, whose products cannot overflow or underflow on the way.
#pragma once

#include "complex.h"

namespace safefft {

// mantissa · 2^exponent. The mantissa is T or Complex<T>; fresh from `wide`, it is 0 or between
// the format's epsilon and 4, which leaves room for a product of four or five.
template <class T, class Mantissa = T>
struct Wide {
  Mantissa mantissa;
  T exponent;
};

template <class T>
using WideComplex = Wide<T, Complex<T>>;

// A normal power of two close under max(|a|, |b|), whose reciprocal is normal too.
template <class T>
struct Scale {
  T value, reciprocal, exponent;

  SAFEFFT_INLINE explicit Scale(T a, T b = 0) {
    using Signed = typename Format<T>::Signed;
    constexpr Signed unit = kExponentUnit<T>, twice_one = 2 * Format<T>::bias * unit;
    Signed field = max<Signed>(bits(a) & kExponentField<T>, bits(b) & kExponentField<T>);
    field = clamp<Signed>(field, +unit, twice_one - unit);
    value = bit_cast<T>(field);
    reciprocal = bit_cast<T>(twice_one - field);
    exponent = exponent_of<T>(field);
  }
};

template <class T>
SAFEFFT_INLINE Wide<T> wide(T x) {
  Scale<T> scale(x);
  return {x * scale.reciprocal, scale.exponent};
}

template <class T>
SAFEFFT_INLINE WideComplex<T> wide(Complex<T> z) {
  Scale<T> scale(z.re, z.im);
  return {z * scale.reciprocal, scale.exponent};
}

// Round to the format, once. Two factors reach from the subnormals to infinity; one would not.
template <class T, class Mantissa>
SAFEFFT_INLINE Mantissa narrow(Wide<T, Mantissa> x) {
  constexpr T limit = 2 * (Format<T>::bias - 1);
  T exponent = clamp(x.exponent, -limit, +limit);
  T half = nearest_integer(T(0.5) * exponent);
  return x.mantissa * two_to(half) * two_to(exponent - half);
}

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

template <class T>
SAFEFFT_INLINE Wide<T> select(bool first, Wide<T> a, Wide<T> b) {
  return {first ? a.mantissa : b.mantissa, first ? a.exponent : b.exponent};
}

}  // namespace safefft
