// x = gain·y + r, where r is across y. The angle between x and y follows from that, and so does
// SI-SDR. SNR is the same with the gain held at 1.
//
// ‖x‖² − gain²·‖y‖² would cancel. So a first sum only guesses the gain, and a second is of what
// that leaves, which then corrects the guess.
#pragma once

#include "vectors.h"

namespace safefft::vectors {

enum Product { kXX, kXY, kYY, kX, kY };  // in the second sum, x stands for the residual

template <bool HasMeans, class Sums, class Z>
SAFEFFT_INLINE void add_products(Sums& sums, Z x, Z y) {
  sums.add(kXX, x, x), sums.add(kXY, x, y), sums.add(kYY, y, y);
  if constexpr (HasMeans) sums.add(kX, x, Z(1)), sums.add(kY, y, Z(1));
}

// The means and the gain are in the units.
template <class T>
struct Guess {
  Unit<T> x_unit, y_unit;
  T x_mean, y_mean, gain;

  template <class Z>
  SAFEFFT_INLINE Z target(Z y) const {
    return fma(y, y_unit.reciprocal, converted<Z>(-y_mean));
  }
  template <class Z>
  SAFEFFT_INLINE Z residual(Z x, Z y) const {
    return fma(target(y), -gain, fma(x, x_unit.reciprocal, converted<Z>(-x_mean)));
  }
};

// A gradient: these multiples of a guess's residual and target, and a constant, times 2^exponent.
template <class T>
struct Blend {
  T residual, target, constant, exponent;

  template <class Z>
  SAFEFFT_INLINE Z of(const Guess<T>& guess, Z x, Z y) const {
    Z sum = fma(guess.target(y), target, converted<Z>(constant));
    return rounded(Wide<T, Z>{fma(guess.residual(x, y), residual, sum), exponent});
  }
};

template <class T>
struct Projection {
  T r_mean, y_mean, correction;  // what the guess missed
  T gain, rr, yy;

  // From the second sums. `weight` is 1/length if the means are taken out, and else 0.
  SAFEFFT_INLINE Projection(T guess, const T* sums, bool fits, T weight = 0, T r = 0, T y = 0)
      : r_mean(r * weight), y_mean(y * weight), yy(max(fma(-y, y_mean, sums[kYY]), T(0))) {
    T ry = fma(-r, y_mean, sums[kXY]);
    correction = (fits & (yy != 0)) ? ry / yy : 0;
    gain = guess + correction, rr = fma(-correction, ry, fma(-r, r_mean, sums[kXX]));
    rr = rr <= sums[kXX] * (T(8) / kExponentUnit<T>) ? 0 : rr;  // which is round-off
  }

  // Of the true r and y.
  SAFEFFT_INLINE Blend<T> blend(T r, T y, T exponent) const {
    y = fma(-r, correction, y);
    return {r, y, -fma(r, r_mean, y * y_mean), exponent};
  }
};

template <class Kind, Task task>
struct Angle {
  using N = Kind;
  using T = typename N::T;
  using Z = typename N::Z;
  using Parameters = Job<typename N::Stored, T>;

  template <class Job, class Tile>
  static SAFEFFT_INLINE void run(const Job& job, Tile& tile) {
    auto x = tile.read(job.x), y = tile.read(job.y);
    auto first = tile.template sum<Products<T, N::range, 3>>(
        [](auto& sums, Index, Z x, Z y) SAFEFFT_LAMBDA { add_products<false>(sums, x, y); }, x, y);
    auto guesses = tile.map([&](Index v) SAFEFFT_LAMBDA {
      auto sums = first[v];
      Unit<T> x_unit = Unit<T>::near(sums.root(kXX)), y_unit = Unit<T>::near(sums.root(kYY));
      Wide<T> gain = sums.total(kXY) / nonzero(sums.total(kYY));
      return Guess<T>{x_unit, y_unit, 0, 0, x_unit.count(gain * Wide<T>{1, y_unit.exponent})};
    });
    auto add = [&](auto& sums, Index v, Z x, Z y) SAFEFFT_LAMBDA {
      add_products<false>(sums, guesses[v].residual(x, y), guesses[v].target(y));
    };
    auto second = tile.template sum<Products<T, kModerate, 3>>(add, x, y);
    auto project = [&](Index v) SAFEFFT_LAMBDA {
      auto sums = second[v];
      return Projection<T>(guesses[v].gain, sums.sums, true);
    };

    if constexpr (task == kAngle) {  // a vector of zeros is at a right angle to any other
      tile.each_vector([&, value = job.value + tile.first](Index v) SAFEFFT_LAMBDA {
        Projection<T> p = project(v);
        T along = p.gain * sqrt(p.yy);
        assign(argument(Complex<T>{along, sqrt(p.rr) + (along == 0 ? T(1) : 0)}), value[v]);
      });
    } else {
      struct Blends {
        Blend<T> x, y;
      };
      auto grad = tile.of_each(job.grad, 1, 0);
      auto blends = tile.map([&, eps = T(job.eps)](Index v) SAFEFFT_LAMBDA {
        Projection<T> p = project(v);
        Wide<T> given = wide(kAny, grad[v]);
        T xx = fma(p.gain * p.gain, p.yy, p.rr), area = sqrt(p.rr) * sqrt(p.yy);
        auto blend = [&](T r, T y, T square, Unit<T> unit) SAFEFFT_LAMBDA {
          T length = sqrt(square), limit = eps * unit.reciprocal;
          T ratio = length < limit ? length / limit : 1;
          T factor = area == 0 ? 0 : ratio * ratio * given.mantissa / (area * square);
          return p.blend(r * factor, y * factor, given.exponent - unit.exponent);
        };
        return Blends{blend(p.gain * p.yy, -p.rr, xx, guesses[v].x_unit),
                      blend(-p.yy, 0, p.yy, guesses[v].y_unit)};
      });
      auto by_x = [&](Index v, Z x, Z y)
                      SAFEFFT_LAMBDA { return blends[v].x.of(guesses[v], x, y); };
      auto by_y = [&](Index v, Z x, Z y)
                      SAFEFFT_LAMBDA { return blends[v].y.of(guesses[v], x, y); };
      if (job.out) tile.write(job.out, by_x, x, y);
      if (job.y_out) tile.write(job.y_out, by_y, x, y);
    }
  }
};

}  // namespace safefft::vectors
