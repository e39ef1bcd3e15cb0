// SI-SDR and SNR of each pair of clips; safefft/_spectral/losses/snr.py has the same in torch.
//
// Here a tile is one vector. `clip(n)` gives a tile of its first n elements, whose arrays start at
// that vector. `sum_of_piece` is a sum that a GPU has yet to merge with those of the other
// `piece`s.
#pragma once

#include "projections.h"

namespace safefft::vectors {

// One of the pairs' dimensions. Each signal has its size, or 1.
struct Axis {
  Index size, x_size, y_size;
};

template <class T>
struct Measured {  // for a piece of a pair
  Guess<T> guess;
  Products<T, kModerate, 5> sums;
};

template <class T>
struct Slopes {  // for a pair
  Guess<T> guess;
  Blend<T> by[2];  // x and y
};

template <class Stored, class T>
struct RatioJob : Layout {
  enum Reduction : Index { kClip, kSum, kMean };

  Index fits, zero_mean, reduction;
  double eps, share;  // of the signal's energy, which is added to the noise's
  Index pairs, pairs_per_length, rank;
  Index side;    // 1 for the gradient by y
  Axis axes[7];  // the last dimension first
  const Stored *x, *y;
  const Index* lengths;
  const Stored* grad;
  Stored *out, *copy;                    // the loss or the gradient; and y again, if that is wanted
  T *sums, *measured, *slopes, *weight;  // the last is a clip's in the result

  struct Rows {
    Index pair, x, y;
    bool is_first_of_y;
  };

  // The pair with the number `index`. Or if `own` is a row of this side, its partner `index`.
  SAFEFFT_INLINE Rows locate(Index index, Index own = -1) const {
    Rows rows{0, 0, 0, true}, steps{1, 1, 1, true};
    for (int d = 0; d < rank; ++d) {
      auto [size, x_size, y_size] = axes[d];
      bool is_own = own >= 0 && (side ? y_size : x_size) > 1;
      Index digit = is_own ? own : index;
      (is_own ? own : index) = divide(digit, size);
      rows.pair += digit * steps.pair, steps.pair *= size;
      rows.x += digit * steps.x * (x_size > 1), steps.x *= x_size;
      rows.y += digit * steps.y * (y_size > 1), steps.y *= y_size;
      rows.is_first_of_y &= y_size > 1 || digit == 0;
    }
    return rows;
  }

  SAFEFFT_INLINE Index given_length(Index pair) const {
    return lengths ? lengths[divide(pair, pairs_per_length)] : length;
  }
  SAFEFFT_INLINE Index length_of(Index pair) const {
    return clamp<Index>(given_length(pair), 0, length);
  }
  SAFEFFT_INLINE T mean_weight(Index pair) const {
    return zero_mean ? 1 / T(max<Index>(length_of(pair), 1)) : 0;
  }

  // Leaves the pair's slopes. Gives its loss, and whether that counts in a mean.
  SAFEFFT_INLINE Complex<T> score(Index pair) const {
    const Measured<T>* each = reinterpret_cast<Measured<T>*>(measured) + pair * pieces;
    auto [guess, total] = each[0];
    for (int k = 1; k < pieces; ++k) total.merge(each[k].sums);
    Projection<T> p(guess.gain, total.sums, fits, mean_weight(pair), total.sums[kX],
                    total.sums[kY]);

    constexpr T decibels = T(4.342944819032518), least = T(1e-12);  // 10/ln 10, and −120 dB
    T tiny = least_normal<T>() * kExponentUnit<T> * kExponentUnit<T>, floor = narrow<T>(eps);
    auto eps_in = [&](Unit<T> unit) {
      return floor > 0 ? max(floor * unit.reciprocal * unit.reciprocal, tiny) : 0;
    };
    T divisor = p.yy + eps_in(guess.y_unit), soft = narrow<T>(share);
    T gain = fits && floor > 0 ? p.gain * (p.yy / divisor) : p.gain, missed = p.gain - gain;
    T signal = gain * gain * p.yy, error = fma(missed * missed, p.yy, p.rr);
    T noise = fma(soft, signal, error) + eps_in(guess.x_unit), ratio = signal / noise + floor;
    bool is_worst = floor == 0 && signal <= noise * least;
    bool is_best = floor == 0 && noise <= signal * least;
    bool is_there = floor > 0 ? length_of(pair) > 0 : p.yy != 0;
    T loss = is_worst ? 120 : is_best ? -120 : -decibels * log(wide(kAny, ratio));

    // By the energies, and by the gain. A silent output takes the slope of −20·log10(gain) at 1.
    T by_signal = is_worst || is_best || signal == 0 ? 0 : -decibels / ratio / noise;
    T by_error = is_worst || is_best ? 0 : -by_signal * (signal / noise);
    by_signal = fma(soft, by_error, by_signal);
    T by_gain = signal == 0 && error == 0 ? -2 * decibels
                                          : 2 * p.yy * (by_signal * gain - by_error * missed);
    T by_product = fits && divisor != 0 ? by_gain / divisor : 0;
    // The gradient grows as the signals shrink, and is held where it could overflow.
    auto level = [](Unit<T> unit, T energy) {
      return unit.exponent + (energy > 0 ? nearest_integer(exponent_of<T>(bits(energy)) / 2) : 0);
    };
    constexpr T lowest = 2 + Format<Stored>::fraction_bits - Format<Stored>::bias;
    T held = min(level(guess.x_unit, signal + noise), level(guess.y_unit, divisor));
    held = min<T>(held - lowest, 0);
    T a = 2 * by_error, b = fma(a, missed, by_product), counts = is_there;
    T c = 2 * by_signal * gain * gain - a * gain * missed + by_product * (missed - gain);
    reinterpret_cast<Slopes<T>*>(slopes)[pair] = {
        guess,
        {p.blend(a * counts, b * counts, held - guess.x_unit.exponent),
         p.blend((by_product - a * gain) * counts, c * counts, held - guess.y_unit.exponent)}};
    if (reduction == kClip) out[pair] = Stored(loss * counts);
    return {loss * counts, T(floor > 0 || is_there)};  // a product, so that a NaN shows
  }

  // From the sum of the scores.
  SAFEFFT_INLINE void finish(Complex<T> total) const {
    T count = reduction == kMean ? max(total.im, T(1)) : 1;
    *weight = 1 / count;
    if (reduction != kClip) *out = Stored(total.re / count);
  }
};

template <class Kind>
struct Measure {
  using N = Kind;
  using T = typename N::T;
  using Parameters = RatioJob<typename N::Stored, T>;

  template <class Tile>
  static SAFEFFT_INLINE void run(const Parameters& job, Tile& tile) {
    auto rows = job.locate(tile.first);
    auto *x_row = job.x + rows.x * job.length, *y_row = job.y + rows.y * job.length;
    Index length = job.length_of(tile.first);
    auto clip = tile.clip(length);
    auto x = clip.read(x_row), y = clip.read(y_row);

    // Of half the differences from the first sample, which are in range, and 0 for a constant.
    T weight = job.mean_weight(tile.first);
    T x_start = weight && length ? T(*x_row) : 0, y_start = weight && length ? T(*y_row) : 0;
    auto halves = [=](auto& sums, Index, T x, T y) SAFEFFT_LAMBDA {
      add_products<true>(sums, x / 2 - x_start / 2, y / 2 - y_start / 2);
    };
    auto first = clip.template sum<Products<T, N::range, 5>>(halves, x, y)[0];
    Guess<T> guess =
        guess_from(first, x_start, y_start, weight, job.fits, sqrt(narrow<T>(job.eps)));

    auto add = [guess](auto& sums, Index, T x, T y) SAFEFFT_LAMBDA {
      add_products<true>(sums, guess.residual(x, y), guess.target(y));
    };
    auto second = clip.template sum_of_piece<Products<T, kModerate, 5>>(add, x, y)[0];
    auto* measured = reinterpret_cast<Measured<T>*>(job.measured) + tile.first * job.pieces;
    if (clip.is_leader()) measured[clip.piece] = {guess, second};
    if (job.copy && rows.is_first_of_y)
      clip.clip(job.length)
          .write(job.copy + rows.y * job.length, [](Index, T y) SAFEFFT_LAMBDA { return y; }, y);
  }

 private:
  static SAFEFFT_INLINE Guess<T> guess_from(Products<T, N::range, 5> sums, T x_start, T y_start,
                                            T weight, bool fits, T least) {
    auto level = [&](Product square, T start) {
      T known = exponent_of<T>(bits(max(abs(start), least)));
      return max(normalised(sums.root(square)).exponent + 1, known);
    };
    T x_level = level(kXX, x_start), y_level = level(kYY, y_start);
    bool is_silent = sums.root(kXX).mantissa == 0 && x_start == 0;
    Unit<T> y = Unit<T>::at(y_level);
    Unit<T> x = Unit<T>::at(fits && !is_silent ? x_level : max(x_level, y_level));
    auto total = [&](Product k, T exponent) {
      return rounded(sums.total(k) * Wide<T>{1, -exponent});
    };
    T x_sum = total(kX, x.exponent - 1), y_sum = total(kY, y.exponent - 1);
    T xy = total(kXY, x.exponent + y.exponent - 2) - x_sum * y_sum * weight;
    T yy = total(kYY, 2 * y.exponent - 2);
    yy = max(yy - y_sum * y_sum * weight, yy * weight / 2);  // at least, since one difference is 0
    T gain = !fits ? x.count({1, y.exponent}) : yy != 0 ? xy / yy : 0;
    return {x, y, fma(x_start, x.reciprocal, x_sum * weight),
            fma(y_start, y.reciprocal, y_sum * weight), gain};
  }
};

// A row of one side's gradient, summed over its pairs.
template <class Kind>
struct RatioBackward {
  using N = Kind;
  using T = typename N::T;
  using Parameters = RatioJob<typename N::Stored, T>;

  template <class Tile>
  static SAFEFFT_INLINE void run(const Parameters& job, Tile& tile) {
    auto* out = job.out + tile.first * job.length;
    for (Index k = 0, partners = job.pairs, count = divide(partners, job.outer); k < count; ++k) {
      auto rows = job.locate(k, tile.first);
      auto clip = tile.clip(job.length_of(rows.pair));
      auto x = clip.read(job.x + rows.x * job.length), y = clip.read(job.y + rows.y * job.length);
      const Slopes<T>& slopes = reinterpret_cast<Slopes<T>*>(job.slopes)[rows.pair];
      T grad = job.grad[job.reduction == job.kClip ? rows.pair : 0] * *job.weight;
      auto own = [guess = slopes.guess, by = slopes.by[job.side], grad](Index, T x, T y)
                     SAFEFFT_LAMBDA { return by.of(guess, x, y) * grad; };
      auto added = [own](Index, T x, T y, T sum) SAFEFFT_LAMBDA { return sum + own(0, x, y); };
      if (k == 0 && job.lengths)
        tile.clip(job.length).write(out, [](Index) SAFEFFT_LAMBDA { return T(0); });
      k == 0 ? clip.write(out, own, x, y) : clip.write(out, added, x, y, clip.read(out));
    }
  }
};

}  // namespace safefft::vectors
