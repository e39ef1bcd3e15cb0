// The audio losses, one bin each: fused twins of safefft/_spectral/losses/formulas.py.
//
// x is the input's bin and y the target's. A formula gives the loss's terms together with their
// slopes by x. Where x is exactly 0 the slopes are taken at y, the anchor, so that silence learns.
// Signals that are compared by magnitude have been scaled so that their squares stay in range.
#pragma once

#include "pointwise.h"

namespace safefft {

// Each loss's options, as its formula in Python names them. A flag is 0 or 1.
struct MagnitudesOptions {
  double w_log, w_lin, p, convergence, untapered;
};
struct DifferencesOptions {
  double w_complex;
};
struct MelsOptions {
  double w_log, w_lin, untapered;
};
struct CompressedOptions {
  double p, w_mag, w_complex;
};
struct PhasesOptions {
  double w_phase, w_group_delay, w_frequency;
};

// max(|z|, floor)
template <class T>
SAFEFFT_INLINE T floored(Complex<T> z, T floor) { return max(sqrt(dot(z, z)), floor); }

template <class T>
SAFEFFT_INLINE bool is_zero(Complex<T> z) { return (z.re == 0) & (z.im == 0); }

// A frame is stuck if, of the bins or bands where y is over the floor, x is under it in more than a
// quarter: that is, if their votes add up to more than 0. Only a stuck frame tapers.
template <class T>
SAFEFFT_INLINE T stuck_vote(T x, T y, T floor) {
  return y > floor ? (x <= floor ? T(3) : T(-1)) : T(0);
}

// |gap|^p for p of 1 or 2, and its slope.
template <class T>
struct Distance {
  T value, slope;

  SAFEFFT_INLINE Distance(T gap, Number p) {
    bool squared = p.as<T>() == 2;
    T factor = squared ? gap : sign(gap);
    value = factor * gap;
    slope = factor * p.as<T>();
  }
};

namespace formulas {

SAFEFFT_FORMULA floored_abs_forward(Complex<T> z, T floor, T& out) { out = floored(z, floor); }

SAFEFFT_FORMULA floored_abs_backward(T grad, Complex<T> z, T floor, Complex<T>& grad_z) {
  grad_z = z * (grad / floored(z, floor));
}

SAFEFFT_FORMULA clamped_log10_backward(T grad, T x, T low, T& grad_x, T& grad_low) {
  bool is_under = x < low;
  T slope = grad * T(0.4342944819032518) / (is_under ? low : x);  // that is 1/ln 10
  grad_x = is_under ? T(0) : slope;
  grad_low = is_under ? slope : T(0);
}

// The largest power of two up to max(a/loudest, b/loudest, 1), leaving out what is not finite.
SAFEFFT_FORMULA clip_unit(T a, T b, Number loudest, T& out) {
  T peak = max(a < infinity<T>() ? a : T(0), b < infinity<T>() ? b : T(0));
  out = bit_cast<T>(bits(max(peak / loudest.as<T>(), T(1))) & kExponentField<T>);
}

// A share of a signal's finite peak, or if that is 0, of the other's; and at least eps.
SAFEFFT_FORMULA own_floor(T own, T other, Eps<T> eps, Number share, T& out) {
  T peak = own == 0 ? other : own;
  out = max((peak < infinity<T>() ? peak : T(0)) * share.as<T>(), eps.value);
}

// w_distance·distance + w_sc·√(gap/energy), where the root is 0 for a silent target.
SAFEFFT_FORMULA stft_loss_forward(T distance, T gap, T energy, T audible, Number w_distance,
                                  Number w_sc, T& out) {
  T heard = min(audible, T(1)), ratio = sqrt(gap) / sqrt(energy + (1 - heard));
  out = w_distance.as<T>() * distance + ratio * (heard * w_sc.as<T>());
}

SAFEFFT_FORMULA stft_loss_backward(T grad, T, T gap, T energy, T audible, Number w_distance,
                                   Number w_sc, T& by_distance, T& by_gap, T& by_energy,
                                   T& by_audible) {
  T heard = min(audible, T(1)), total = energy + (1 - heard), root = sqrt(gap);
  T half = grad * (heard * w_sc.as<T>()) / (2 * sqrt(total));
  by_distance = grad * w_distance.as<T>();
  by_gap = half / (root == 0 ? infinity<T>() : root);
  by_energy = -half * root / total;
  by_audible = 0;
}

// Unless the frame `tapers`, silence does not learn.
SAFEFFT_FORMULA anchor_of(Complex<T> x, Complex<T> y, T abs_x, T abs_y, bool tapers, T& abs_anchor,
                          Complex<T>& anchor) {
  bool is_lost = is_zero(x) & tapers;
  abs_anchor = is_lost ? abs_y : abs_x;
  anchor = select(is_lost, y, x);
}

// Of floored magnitudes. Unless the frame `tapers`, the gradient is 0 under the floor.
SAFEFFT_FORMULA floored_direction(Complex<T> x, Complex<T> y, T abs_x, T abs_y, T floor,
                                  bool tapers, T& abs_anchor, Complex<T>& direction) {
  anchor_of<R>(x, y, abs_x, abs_y, tapers, abs_anchor, direction);
  bool is_flat = (abs_x <= floor) & !tapers;
  direction = direction * ((is_flat ? T(0) : T(1)) / abs_anchor);
}

// `share` takes the clip's unit to the batch's, in which the squares are summed.
SAFEFFT_FORMULA magnitude_terms(T x, T y, T anchor, T weight, T share, T w_log, T w_lin, Number p,
                                T& distance, T& squared_gap, T& energy, T& distance_slope,
                                T& gap_slope) {
  Distance<T> logarithmic(log(Wide<T>{x / y, 0}), p), linear(x - y, p);
  T gap = (x - y) * share, size = y * share;
  distance = weight * fma(w_log, logarithmic.value, w_lin * linear.value);
  squared_gap = weight * (gap * gap);
  energy = weight * (size * size);
  distance_slope = weight * fma(w_log * logarithmic.slope, 1 / anchor, w_lin * linear.slope);
  gap_slope = (2 * weight * share) * gap;
}

// For one band, where the floor comes after the filters.
SAFEFFT_FORMULA band_terms(T x, T y, T anchor, T floor, bool tapers, T w_log, T w_lin, T& distance,
                           T& slope) {
  T log_gap = log(Wide<T>{max(x, floor), 0}) - log(Wide<T>{max(y, floor), 0}), gap = x - y;
  T shrink = 1 / max(anchor, floor), share = tapers ? anchor * shrink : T(anchor > floor);
  distance = fma(w_log, abs(log_gap), w_lin * abs(gap));
  slope = fma(w_log * sign(log_gap), share * shrink, w_lin * sign(gap));
}

// Across the anchor the slope of compression is |z|^(p−1); along it, p times that.
SAFEFFT_FORMULA compressed_terms(Complex<T> x, Complex<T> y, T w_mag, T w_complex, T floor,
                                 Number p, T& error, Complex<T>& slope) {
  Split<T> a(R, x), b(R, y);
  Power<T> half = Power<T>::half_of(p.value);
  T abs_x = rounded(pow(R, a.square, half)), abs_y = rounded(pow(R, b.square, half));
  T abs_gap = abs_x - abs_y;
  Complex<T> gap = a.direction * abs_x - b.direction * abs_y;
  error = fma(w_mag * abs_gap, abs_gap, w_complex * dot(gap, gap));

  Complex<T> direction = select(is_zero(x), b.direction, a.direction);
  T along = p.as<T>() * fma(w_mag, abs_gap, w_complex * dot(direction, gap));
  Complex<T> local{along, w_complex * cross(direction, gap)};
  Split<T> anchor(R, select(is_zero(x), y, x));
  slope = rounded(power_slope(anchor, {floor}, p.value)) * (local * T(2));
}

// Adding 0 clears the signs of zeros, which differ between FFTs.
SAFEFFT_FORMULA phase_gap(Complex<T> x, Complex<T> y, T& gap) {
  Complex<T> zero{0, 0};
  gap = argument(x + zero) - argument(y + zero);
}

// The shorter arc between two angles of a few turns at most.
SAFEFFT_FORMULA arc_terms(T a, T b, T weight, T& arc, T& slope) {
  constexpr T turn = 4 * Format<T>::half_pi;
  T gap = a - b;
  gap -= turn * nearest_integer(gap * (1 / turn));
  arc = weight * abs(gap);
  slope = weight * sign(gap);
}

}  // namespace formulas
}  // namespace safefft
