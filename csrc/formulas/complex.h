// Textbook complex arithmetic. It guards no range: wide.h does that.
#pragma once

#include "scalar.h"

namespace safefft {

template <class T>
struct Complex {
  T re, im;
};

template <class T>
SAFEFFT_INLINE Complex<T> conj(Complex<T> z) { return {z.re, -z.im}; }

template <class T>
SAFEFFT_INLINE Complex<T> times_i(Complex<T> z) { return {-z.im, z.re}; }

// The parts of b along a and across it: conj(a)·b = dot + i·cross.
template <class T>
SAFEFFT_INLINE T dot(Complex<T> a, Complex<T> b) { return fma(a.re, b.re, a.im * b.im); }
template <class T>
SAFEFFT_INLINE T cross(Complex<T> a, Complex<T> b) { return fma(a.re, b.im, -(a.im * b.re)); }

template <class T>
SAFEFFT_INLINE Complex<T> operator+(Complex<T> a, Complex<T> b) {
  return {a.re + b.re, a.im + b.im};
}
template <class T>
SAFEFFT_INLINE Complex<T> operator-(Complex<T> a, Complex<T> b) {
  return {a.re - b.re, a.im - b.im};
}
template <class T>
SAFEFFT_INLINE Complex<T> operator*(Complex<T> a, Complex<T> b) {
  return {dot(conj(a), b), cross(conj(a), b)};
}
template <class T>
SAFEFFT_INLINE Complex<T> operator*(Complex<T> z, T x) { return {z.re * x, z.im * x}; }
template <class T>
SAFEFFT_INLINE Complex<T> operator/(Complex<T> z, T x) { return {z.re / x, z.im / x}; }
template <class T>
SAFEFFT_INLINE Complex<T> fma(Complex<T> z, T x, Complex<T> sum) {
  return {fma(z.re, x, sum.re), fma(z.im, x, sum.im)};
}

// Part by part: a choice between whole structs is not vectorised.
template <class T>
SAFEFFT_INLINE Complex<T> select(bool first, Complex<T> a, Complex<T> b) {
  return {first ? a.re : b.re, first ? a.im : b.im};
}

}  // namespace safefft
