// The sweep's roots, reciprocals and logarithms. On a GPU each is one instruction, which is right
// to about 2 ULP, as the FFT before it is, and takes subnormal numbers for 0.
#pragma once

#include "elementary.h"

namespace safefft::quick {

template <class T>
SAFEFFT_INLINE T sqrt(T x) {
  return safefft::sqrt(x);
}

template <class T>
SAFEFFT_INLINE T reciprocal(T x) {
  return 1 / x;
}

// log(x/y) of normal numbers, where that quotient may overflow.
template <class T>
SAFEFFT_INLINE T log_ratio(T x, T y) {
  auto mantissa = [](T z) SAFEFFT_LAMBDA {
    return bit_cast<T>((bits(z) & ~kExponentField<T>) | bits(T(1)));
  };
  T exponent = exponent_of<T>(bits(x)) - exponent_of<T>(bits(y));
  return log(Wide<T>{mantissa(x) / mantissa(y), exponent});
}

#ifdef __CUDACC__
SAFEFFT_INLINE float sqrt(float x) {
  asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

SAFEFFT_INLINE float reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

SAFEFFT_INLINE float log_ratio(float x, float y) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(y));
  return (x - y) * 0.69314718f;
}
#endif

// |z| and z/|z|, which is 0 at 0, for any finite z.
template <class T>
struct Polar {
  T size;
  Complex<T> direction;

  SAFEFFT_INLINE explicit Polar(Complex<T> z) {
    constexpr Bits<T> step = kExponentUnit<T>, one = Format<T>::bias * step;
    Bits<T> field = max(bits(z.re) & kExponentField<T>, bits(z.im) & kExponentField<T>);
    field = clamp(field, +step, 2 * one - step);
    z = z * bit_cast<T>(2 * one - field);
    T length = sqrt(dot(z, z));
    size = length * bit_cast<T>(field);
    direction = z * reciprocal(max(length, least_normal<T>()));
  }
};

}  // namespace safefft::quick
