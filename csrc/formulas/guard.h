// A complex number as radius and direction, and the taper of derivatives under eps.
#pragma once

#include "elementary.h"

namespace safefft {

// An infinity is held as 1·2^kBeyond, so that each formula gives its limit there.
template <class T>
constexpr T kBeyond = T(0x1p100);

template <class T>
struct Split {
  WideComplex<T> point;
  Wide<T> radius;
  T magnitude;           // the radius, rounded to the format
  Complex<T> direction;  // 0 at 0

  SAFEFFT_INLINE explicit Split(Complex<T> z) {
    Scale<T> scale(z.re, z.im);
    bool far_re = is_infinite(z.re), far_im = is_infinite(z.im), far = far_re | far_im;
    Complex<T> m = z * (far ? T(0) : scale.reciprocal);
    m = {far_re ? copysign(T(1), z.re) : m.re, far_im ? copysign(T(1), z.im) : m.im};
    T length = sqrt(dot(m, m));
    point = {m, far ? +kBeyond<T> : scale.exponent};
    radius = rescaled(point, length);
    magnitude = far ? infinity<T>() : length * scale.value;
    direction = m / (length == 0 ? T(1) : length);
  }

  // exp(i·angle(z)): the direction, but ±1 at 0.
  SAFEFFT_INLINE Complex<T> heading() const {
    return {radius.mantissa == 0 ? copysign(T(1), direction.re) : direction.re, direction.im};
  }

  // radius^p, from the exact square: p would multiply the rounding error of the radius.
  SAFEFFT_INLINE Wide<T> power(double p) const {
    Complex<T> m = point.mantissa;
    T a = m.re * m.re, b = m.im * m.im, square = a + b;
    T tail = (fma(m.re, m.re, -a) + fma(m.im, m.im, -b)) + ((max(a, b) - square) + min(a, b));
    return pow(Wide<T>{square, 2 * point.exponent}, Power<T>(p / 2), tail);
  }
};

// Under eps, a derivative is the one at radius `edge` = max(|z|, eps), times `ratio` = |z|/edge.
// At the pole itself `edge` is some positive number and `ratio` is 0.
template <class T>
struct Taper {
  Wide<T> edge, ratio;

  SAFEFFT_INLINE Taper(const Split<T>& z, T eps) {
    edge = select(z.magnitude < eps, wide(eps), z.radius);
    edge.mantissa = edge.mantissa == 0 ? T(1) : edge.mantissa;
    ratio = z.radius / edge;
  }
};

// z/max(|z|, eps)²: the tapered gradient of log|z|, and a quarter turn from that of angle(z).
template <class T>
SAFEFFT_INLINE WideComplex<T> log_slope(const Split<T>& z, T eps, Wide<T> grad) {
  Wide<T> edge = Taper<T>(z, eps).edge;
  return z.point * (grad / (edge * edge));
}

}  // namespace safefft
