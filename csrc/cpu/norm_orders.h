// The norm of each order, and its slope. Sums are in double. That is range enough for floats;
// doubles are first scaled.
#pragma once

#include "../formulas/guard.h"
#include "tiles.h"

namespace safefft::cpu::orders {

using Each = double[Tile::kMostVectors];  // a number for each vector of a tile
using safefft::dot;

SAFEFFT_INLINE double dot(double a, double b) { return a * b; }

// A real or complex number, as `Split` has it.
template <class Z>
struct Polar : Split<double> {
  using Split<double>::Split;
};

template <>
struct Polar<double> {
  Wide<double> radius, point;
  double magnitude, direction;

  SAFEFFT_INLINE Polar(Range range, double x)
      : radius(wide_abs(range, x)),
        point{copysign(radius.mantissa, x), radius.exponent},
        magnitude(abs(x)),
        direction(sign(x)) {}
};

// An array's numbers as Z, which is double or complex, with each vector over a power of two.
template <class T, class Z>
class Scaled {
 public:
  static constexpr bool is_float = sizeof(T) == sizeof(float), is_real = kIsSame<Z, double>;
  static constexpr Range range = is_float ? kModerate : kAny;

  explicit Scaled(const T* data) : data_(data) {}

  // Makes the largest part of each vector moderate; or for a negative sign, the least.
  void measure(const Tile& tile, double sign) {
    if constexpr (!is_float) {
      tile.extreme(factors_, sign, [this](Index i, Index) SAFEFFT_LAMBDA {
        if constexpr (is_real) return abs(data_[i]);
        else return max(abs(data_[2 * i]), abs(data_[2 * i + 1]));
      });
      tile.each_vector([this](Index v) SAFEFFT_LAMBDA { scale(v, factors_[v]); });
    }
  }

  SAFEFFT_INLINE void scale(Index v, double size, bool is_wanted = true) {
    if constexpr (!is_float) {
      Scale<double> scale(kAny, size);
      factors_[v] = is_wanted ? scale.reciprocal : factors_[v];
      exponents_[v] = is_wanted ? scale.exponent : exponents_[v];
    }
  }

  SAFEFFT_INLINE double factor(Index v) const { return is_float ? 1 : factors_[v]; }
  SAFEFFT_INLINE double exponent(Index v) const { return is_float ? 0 : exponents_[v]; }
  SAFEFFT_INLINE Z operator()(Index i, Index v) const { return unscaled(i) * factor(v); }

  SAFEFFT_INLINE Z unscaled(Index i) const {
    if constexpr (is_real) return data_[i];
    else return {data_[2 * i], data_[2 * i + 1]};
  }

  // These two keep the digits of a number that is far smaller than its neighbours.
  SAFEFFT_INLINE Z direction(Index i) const { return Polar<Z>(range, unscaled(i)).direction; }
  SAFEFFT_INLINE double size(Index i, Index v) const {
    Wide<double> radius = Polar<Z>(range, unscaled(i)).radius;
    return rounded(Wide<double>{radius.mantissa, radius.exponent - exponent(v)});
  }

  // For a float, the reciprocal in double is as good, and quicker.
  static SAFEFFT_INLINE Z over(Z z, double divisor, double reciprocal) {
    return is_float ? z * reciprocal : z / divisor;
  }

  static SAFEFFT_INLINE void store(T* out, Index i, Z z) {
    if constexpr (is_real) out[i] = T(z);
    else out[2 * i] = T(z.re), out[2 * i + 1] = T(z.im);
  }

 private:
  const T* data_;
  Each factors_, exponents_;
};

// Each order measures a tile of scaled vectors. Then it gives each one's `norm`, and the `slope` of
// that by each number.

template <class T, class Z>
struct Two {
  const Scaled<T, Z>& x;
  Each norms, reciprocals;

  Two(const Scaled<T, Z>& x, const Tile& tile, double, double) : x(x) {
    tile.sum(norms, [&x](Index i, Index v) SAFEFFT_LAMBDA { return dot(x(i, v), x(i, v)); });
    tile.each_vector([this](Index v) SAFEFFT_LAMBDA {
      norms[v] = sqrt(norms[v]), reciprocals[v] = 1 / nonzero(norm(v)).mantissa;
    });
  }
  SAFEFFT_INLINE Wide<double> norm(Index v) const { return {norms[v], 0}; }
  SAFEFFT_INLINE Wide<double, Z> slope(Index i, Index v) const {
    return {x.over(x(i, v), nonzero(norm(v)).mantissa, reciprocals[v]), 0};
  }
};

template <class T, class Z>
struct One {
  const Scaled<T, Z>& x;
  Each norms;

  One(const Scaled<T, Z>& x, const Tile& tile, double, double) : x(x) {
    tile.sum(norms, [&x](Index i, Index v) SAFEFFT_LAMBDA { return x.size(i, v); });
  }
  SAFEFFT_INLINE Wide<double> norm(Index v) const { return {norms[v], 0}; }
  SAFEFFT_INLINE Wide<double, Z> slope(Index i, Index) const { return {x.direction(i), 0}; }
};

// From each total = Σ|x|^ord in `gains`, makes the norm, and the gain = norm/total.
inline void take_roots(const Tile& tile, double ord, double* norms, double* gains) {
  tile.each_vector([=, root = Power<double>(1 / ord)](Index v) SAFEFFT_LAMBDA {
    double total = gains[v], norm = rounded(pow(kModerate, Wide<double>{total, 0}, root));
    bool is_settled = (total == 0) | is_infinite(total);
    norms[v] = is_settled ? (ord > 0 ? total : 1 / total) : norm;
    gains[v] = is_settled ? norms[v] * 0 : norm / total;
  });
}

// For floats, whose cubes stay in range. The slope is x·|x|·gain.
template <class T, class Z>
struct Three {
  const Scaled<T, Z>& x;
  Each norms, gains;

  Three(const Scaled<T, Z>& x, const Tile& tile, double, double) : x(x) {
    tile.sum(gains, [&x](Index i, Index v) SAFEFFT_LAMBDA {
      return dot(x(i, v), x(i, v)) * x.size(i, v);
    });
    take_roots(tile, 3, norms, gains);
  }
  SAFEFFT_INLINE Wide<double> norm(Index v) const { return {norms[v], 0}; }
  SAFEFFT_INLINE Wide<double, Z> slope(Index i, Index v) const {
    return {x(i, v) * (x.size(i, v) * gains[v]), 0};
  }
};

template <class T, class Z>
void find_peaks(const Scaled<T, Z>& x, const Tile& tile, double ord, double* peaks) {
  tile.extreme(peaks, sign(ord), [&x](Index i, Index v) SAFEFFT_LAMBDA { return x.size(i, v); });
}

// Ties share the gradient, as in torch.
template <class T, class Z>
struct Infinite {
  const Scaled<T, Z>& x;
  Each peaks, shares;

  Infinite(const Scaled<T, Z>& x, const Tile& tile, double ord, double) : x(x) {
    find_peaks(x, tile, ord, peaks);
    tile.sum(shares, [this](Index i, Index v) SAFEFFT_LAMBDA { return is_peak(i, v); });
    tile.each_vector([this](Index v) SAFEFFT_LAMBDA { shares[v] = 1 / max(shares[v], 1.0); });
  }
  SAFEFFT_INLINE double is_peak(Index i, Index v) const {
    double size = x.size(i, v);
    return size == peaks[v] ? 1 : size == size ? 0 : size;
  }
  SAFEFFT_INLINE Wide<double> norm(Index v) const { return {peaks[v] + shares[v] * 0, 0}; }
  SAFEFFT_INLINE Wide<double, Z> slope(Index i, Index v) const {
    return {x.direction(i) * (is_peak(i, v) * shares[v]), 0};
  }
};

// With total = Σ(|x|/peak)^ord, the norm is peak·total^(1/ord), and its slope is
// x·(|x|/peak)^(ord−2)·gain, where gain = norm/(peak²·total). Under eps that tapers.
template <class T, class Z>
struct AnyOrder {
  const Scaled<T, Z>& x;
  Power<double> steepness;
  Eps<double> eps;
  Each peaks, totals, norms, gains, exponents;

  AnyOrder(const Scaled<T, Z>& x, const Tile& tile, double ord, double eps)
      : x(x), steepness(ord, -2), eps{eps} {
    find_peaks(x, tile, ord, peaks);
    Power<double> power(ord), root(1 / ord);
    tile.sum(totals, [this, power](Index i, Index v) SAFEFFT_LAMBDA {
      return rounded(raised(polar(i).radius, v, power));
    });
    tile.each_vector([this, root, ord](Index v) SAFEFFT_LAMBDA {
      Power<double> exact = root;
      exact.low = fma(-root.high, ord, 1.0) * root.high;
      Wide<double> growth = pow(kAny, Wide<double>{totals[v], 0}, exact);
      // With a negative order, one zero makes the norm 0, whatever the others are.
      double peak = peaks[v], total = totals[v];
      bool is_settled = ((peak == 0) | is_infinite(peak)) & (total == total);
      norms[v] = is_settled ? peak : peak * growth.mantissa;
      gains[v] = is_settled ? peak * 0 : growth.mantissa / (peak * total);
      exponents[v] = is_settled ? 0 : growth.exponent;
    });
  }
  SAFEFFT_INLINE Polar<Z> polar(Index i) const { return Polar<Z>(kAny, x.unscaled(i)); }
  SAFEFFT_INLINE Wide<double> raised(Wide<double> size, Index v, Power<double> power) const {
    return pow(kAny, size / nonzero(Wide<double>{peaks[v], x.exponent(v)}), power);
  }
  SAFEFFT_INLINE Wide<double> norm(Index v) const { return {norms[v], exponents[v]}; }
  SAFEFFT_INLINE Wide<double, Z> slope(Index i, Index v) const {
    Polar<Z> z = polar(i);
    Wide<double> clamped = select(z.magnitude < eps.value, wide(kAny, eps.value), z.radius);
    Wide<double> gain{gains[v], exponents[v] - x.exponent(v)};
    return z.point * (raised(clamped, v, steepness) * gain);
  }
};

// For floats, and an order whose size is between 1/2 and 4. Then a power in float is exact enough,
// and twice as quick. The slope is x·|x|^(ord−2)·gain.
template <class T, class Z>
struct MildOrder {
  const Scaled<T, Z>& x;
  double ord;
  Eps<T> eps;
  Each norms, gains;

  MildOrder(const Scaled<T, Z>& x, const Tile& tile, double ord, double eps)
      : x(x), ord(ord), eps{T(eps)} {
    tile.sum(gains, [this, ord](Index i, Index) SAFEFFT_LAMBDA {
      Split<T> z = split(i);
      Wide<T> power = z.power(ord);
      T at_zero = T(ord) > 0 ? 0 : infinity<T>(), at_infinity = T(ord) > 0 ? infinity<T>() : 0;
      T mantissa = z.square.mantissa == 0 ? at_zero : z.far ? at_infinity : power.mantissa;
      return mantissa * two_to_the(power.exponent);
    });
    take_roots(tile, ord, norms, gains);
  }
  static SAFEFFT_INLINE double two_to_the(T k) { return two_to<double>(clamp<T>(k, -1000, 1000)); }
  SAFEFFT_INLINE Split<T> split(Index i) const {
    if constexpr (kIsSame<Z, double>) return {kAny, {T(x.unscaled(i)), 0}};
    else return {kAny, {T(x.unscaled(i).re), T(x.unscaled(i).im)}};
  }
  SAFEFFT_INLINE Wide<double> norm(Index v) const { return {norms[v], 0}; }
  SAFEFFT_INLINE Wide<double, Z> slope(Index i, Index v) const {
    WideComplex<T> s = power_slope(split(i), eps, ord);
    double gain = gains[v] * two_to_the(s.exponent);
    if constexpr (kIsSame<Z, double>) return {s.mantissa.re * gain, 0};
    else return {Z{s.mantissa.re, s.mantissa.im} * gain, 0};
  }
};

}  // namespace safefft::cpu::orders
