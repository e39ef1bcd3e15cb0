// f(|z|)·sgn(z), given f's values, in the manner of pointwise.h. safefft/_pointwise/gains.py has
// `RadialGains` in torch, and the reasons for its rules.
#pragma once

#include "pointwise.h"

namespace safefft {

// The default eps, at which f is probed; and the size under which f's own numbers are in doubt.
template <class T>
constexpr T kProbe = sizeof(T) == sizeof(float) ? T(1e-18) : T(1e-150);
template <class T>
constexpr T kSmall = T(0x1p-6);

// The derivative along z and across it, from f and its slope at the probe and at |z|.
template <class T>
struct RadialGains {
  T along, across;
  bool is_far, is_line, is_broken;

  SAFEFFT_INLINE RadialGains(T start, T start_slope, T slope, T y, T size, T taper) {
    constexpr T ulp = T(1) / kExponentUnit<T>, probe = kProbe<T>;
    constexpr T quiet = sizeof(T) == sizeof(float) ? T(0x1p-11) : T(0x1p-26);
    bool is_tiny = size < probe, is_small = size < kSmall<T>;
    bool has_start = abs(start_slope) < infinity<T>();
    is_broken = is_small & !(abs(slope) < infinity<T>());

    start = start == start ? start : T(0);
    T start_gain = start * (1 / probe), r = is_tiny ? probe : size;
    start_slope = has_start ? start_slope : start_gain;
    y = is_tiny ? start : y;
    slope = is_tiny ? start_slope : slope;

    T unit = abs(start_slope), bend = slope - start_slope;
    bend = abs(bend) <= 4 * ulp * unit ? T(0) : bend;
    T mean = slope - bend / 2, miss = y - r * mean;
    T noise = 16 * ulp * clamp(unit, T(1), T(1024));
    T start_size = abs(start_gain), bend_size = abs(bend), miss_size = abs(miss);
    bool cancels =
        (unit != 0) & (abs(start) <= noise) & ((start == 0) | (start_size > T(0x1p20) * unit));
    bool is_offset = (start != 0) & (y != start) & (abs(miss - start) <= 4 * ulp * abs(y));
    bool is_lost =
        cancels & !is_offset & (miss_size <= noise) & ((bend_size <= unit / 8) | (y == start));
    bool is_straight =
        (r < quiet) & (bend_size <= 64 * ulp * unit) & (miss_size <= 64 * ulp * abs(y));
    bool is_steep =
        !cancels & (start != 0) & (start_size > T(1.001) * flip_sign(start_slope, bits(start)));
    bool is_tapered = is_steep & (size < taper);
    bool is_mean = is_small & !is_tapered & (is_lost | is_straight | is_tiny);
    is_far = !(is_mean | is_tapered | is_broken);
    is_line = is_mean & has_start;

    // The rules above do not wait for this division: a broken slope fails each of them.
    T gain = is_infinite(y) ? y : y / r, share = r * (1 / taper);
    T ratio = is_tapered ? share * share * (is_tiny ? size * (1 / probe) : T(1)) : T(1);
    along = ratio == 0 ? T(0) : ratio * ((is_broken & !is_tiny) ? gain : slope);
    across = ratio == 0 ? T(0) : ratio * (is_mean ? mean : gain);
  }

  // a·b, where 0·∞ is 0.
  static SAFEFFT_INLINE T times(T a, T b) { return a * (((a == 0) & is_infinite(b)) ? T(0) : b); }
};

namespace formulas {

SAFEFFT_FORMULA map_radius_forward(Complex<T> z, T& out) {
  T size = Split<T>(R, z).magnitude;
  out = size == 0 ? kProbe<T> : size;
}

SAFEFFT_FORMULA map_radius_backward(T grad, Complex<T> z, Complex<T>& grad_z) {
  Split<T> s(R, z);
  grad_z = s.direction * (((grad != grad) & (s.magnitude < kSmall<T>)) ? T(0) : grad);
}

// The numbers of `Region` in gains.py.
SAFEFFT_FORMULA map_region(T start, T start_slope, T slope, T y, Complex<T> z, Eps<T> eps, T& out) {
  RadialGains<T> gains(start, start_slope, slope, y, Split<T>(R, z).magnitude, eps.value);
  out = gains.is_far ? T(0) : gains.is_broken ? T(3) : gains.is_line ? T(1) : T(2);
}

SAFEFFT_FORMULA map_magnitude_forward(T, T, T, T y, Complex<T> z, Complex<T>& out) {
  Split<T> s(R, z);
  bool is_zero = (s.magnitude == 0) | ((s.magnitude < kProbe<T>) & (y != y));
  out = s.direction * (is_zero ? T(0) : y);
}

// Where f's own backward serves, this gives `share` of the gradient along z.
SAFEFFT_FORMULA map_magnitude_backward(Complex<T> grad, T start, T start_slope, T slope, T y,
                                       Complex<T> z, Eps<T> eps, Number share, T& grad_y,
                                       Complex<T>& grad_z) {
  Split<T> s(R, z);
  RadialGains<T> gains(start, start_slope, slope, y, s.magnitude, eps.value);
  T along = gains.is_far ? gains.times(share.as<T>(), gains.along) : gains.along;
  Complex<T> heading = s.heading();
  grad_y = dot(s.direction, grad);
  grad_z = heading * Complex<T>{gains.times(dot(heading, grad), along),
                                gains.times(cross(heading, grad), gains.across)};
}

}  // namespace formulas
}  // namespace safefft
