// A filter bank without the zeros at the ends of its bands, and of its bins.
#pragma once

#include "grid.cuh"

namespace safefft::cuda {

// The columns or the rows of a matrix: `count` lines of `length` weights. Each line is a column of
// this table, so that neighbouring threads read together. It is written only as far as is needed.
template <class Float>
struct Lines {
  enum Row : unsigned { kFirst, kSpan, kNonzeros, kWeights };
  Float* table;
  unsigned count, length;

  SAFEFFT_INLINE Float& at(unsigned row, unsigned line) const { return table[row * count + line]; }

  // Calls visit(place in the line, weight).
  template <class Visit>
  SAFEFFT_INLINE void for_each(unsigned line, Visit visit) const {
    unsigned first = min(unsigned(at(kFirst, line)), length);
    unsigned span = min(unsigned(at(kSpan, line)), length - first);
    SAFEFFT_NO_UNROLL
    for (unsigned j = 0; j < span; ++j) visit(first + j, at(kWeights + j, line));
  }

  template <class Value>
  SAFEFFT_INLINE float dot(unsigned line, Value value) const {
    float sum = 0;
    for_each(line, [&](unsigned i, float weight) { sum = fma(weight, value(i), sum); });
    return sum;
  }
};

// Two such tables, one after the other.
template <class Float>
struct Filters {
  Lines<Float> of_band, of_bin;

  SAFEFFT_INLINE Filters(Float* tables, unsigned bins, unsigned bands)
      : of_band{tables, bands, bins},
        of_bin{tables + (of_band.kWeights + bins) * bands, bins, bands} {}
};

// Makes the tables. A block takes eight bands or eight bins, and 32 threads search each.
template <class T>
struct PackFilters {
  struct Parameters {
    Index bins, bands;
    const T* filters;  // (bins, bands)
    T* tables;
  };

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    constexpr unsigned together = kThreads / kWarp;
    __shared__ unsigned lows[kWarp][together], highs[kWarp][together], counts[kWarp][together];
    unsigned bands = p.bands, band_blocks = divided_up(bands, together), thread = place.thread;
    Filters<T> tables(p.tables, p.bins, bands);
    bool are_bands = place.block < band_blocks;
    Lines<T> lines = are_bands ? tables.of_band : tables.of_bin;
    // Either way, neighbouring threads read along a row of the matrix.
    unsigned own = are_bands ? thread % together : thread / kWarp;
    unsigned part = are_bands ? thread / together : thread % kWarp;
    unsigned line = (place.block - (are_bands ? 0 : band_blocks)) * together + own;
    unsigned length = line < lines.count ? lines.length : 0, step = are_bands ? bands : 1;
    const T* weights = p.filters + (are_bands ? line : line * bands);

    unsigned low = length, high = 0, count = 0;
    for (unsigned i = part; i < length; i += kWarp) {
      bool counts = weights[i * step] != 0;
      low = counts ? min(low, i) : low, high = counts ? i + 1 : high, count += counts;
    }
    lows[part][own] = low, highs[part][own] = high, counts[part][own] = count;
    __syncthreads();
    count = 0;
    for (unsigned i = 0; i < kWarp; ++i)
      low = min(low, lows[i][own]), high = max(high, highs[i][own]), count += counts[i][own];

    for (unsigned i = low + part; i < high; i += kWarp)
      lines.at(lines.kWeights + i - low, line) = weights[i * step];
    if (part == 0 && length) {
      lines.at(lines.kFirst, line) = low, lines.at(lines.kSpan, line) = count ? high - low : 0;
      lines.at(lines.kNonzeros, line) = count;
    }
  }
};

}  // namespace safefft::cuda
