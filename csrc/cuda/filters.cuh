// A filter bank without the zeros at the ends of its bands, and of its bins.
#pragma once

#include "grid.cuh"

namespace safefft::cuda {

// Three tables, of entries that one instruction loads. Only what is needed of the last is written.
template <class Float>
struct Filters {
  Float* tables;
  unsigned bins, bands;

  // Of a band, in fours of bins: the first, and how many. Then the bins that it covers.
  SAFEFFT_INLINE float4* span(unsigned band) const { return (float4*)tables + band; }
  // Of a bin: its first band, how many there are from that to its last, and its weights in the
  // first two.
  SAFEFFT_INLINE float4* of_bin(int bin) const { return span(bands) + bin; }
  // A band's weights for its first four bins. The next four lie `bands` entries on.
  SAFEFFT_INLINE float4* weights(unsigned band) const { return of_bin(bins) + band; }

  // Calls visit(band, sums) for every `Step`th band from the `first`. sums[i] is that band of
  // column i. The columns lie `pitch` apart, and end in zeros up to a whole four. The loads of
  // `Batch` fours are under way together. The whole block must call it, after writing the columns.
  template <int Count, int Batch, int Step, class Visit>
  SAFEFFT_INLINE void each_band(unsigned first, const float* columns, int pitch,
                                Visit visit) const {
    float4 next = __ldg(span(min(first, bands)));  // each is loaded a round ahead
    __syncthreads();
    SAFEFFT_NO_UNROLL
    for (unsigned band = first; band < bands; band += Step) {
      unsigned fours = divided_up(bins, 4), start = min(bits(next.x), fours);
      int steps = min(bits(next.y), fours - start);
      next = __ldg(span(min(band + Step, bands)));
      const float4* at = (const float4*)columns + start;
      float sums[Count] = {};
      SAFEFFT_NO_UNROLL
      for (unsigned own = band; steps > 0; steps -= Batch, at += Batch) {
        float4 batch[Batch];
        unrolled<Batch>([&](int j) {
          if (j == 0 || j < steps) batch[j] = __ldg((float4*)tables + (bands + bins + own));
          own += bands;
        });
        unrolled<Batch * Count>([&](int k) {
          int j = k / Count, i = k % Count;
          if (j && j >= steps) return;
          float4 w = batch[j], v = at[j + i * pitch / 4];
          sums[i] = fma(v.x, w.x, fma(v.y, w.y, fma(v.z, w.z, fma(v.w, w.w, sums[i]))));
        });
      }
      visit(band, sums);
    }
  }

  // The sum of a bin's first two weights, times those bands' values. There must be two bands.
  SAFEFFT_INLINE float first_two(const float4* bin, const float* values, unsigned& widest) const {
    float4 entry = __ldg(bin);
    values += min(bits(entry.x), bands - 2), widest = max(widest, bits(entry.y));
    return fma(values[0], entry.z, values[1] * entry.w);
  }

  // The same for its other bands.
  SAFEFFT_INLINE float others(unsigned bin, const float* values, const float* matrix) const {
    float4 entry = __ldg(of_bin(bin));
    float sum = 0;
    SAFEFFT_NO_UNROLL
    for (unsigned i = bits(entry.x) + 2; i < min(bits(entry.x) + bits(entry.y), bands); ++i)
      sum = fma(values[i], __ldg(matrix + (bin * bands + i)), sum);
    return sum;
  }

  // Makes a band's entries, by a whole block.
  SAFEFFT_INLINE void pack_band(unsigned band, const float* matrix, unsigned thread) const {
    auto weight = [&](unsigned i) { return i < bins ? __ldg(matrix + i * bands + band) : 0; };
    auto [low, high, count] = extent<kThreads>(weight, bins, thread);
    unsigned first = low / 4, steps = count ? divided_up(high, 4) - first : 0;
    for (unsigned i = thread, bin = (first + i) * 4; i < steps; i += kThreads, bin += 4 * kThreads)
      weights(band)[i * bands] = {weight(bin), weight(bin + 1), weight(bin + 2), weight(bin + 3)};
    if (thread == 0) *span(band) = {bit_cast<float>(first), bit_cast<float>(steps), float(count)};
  }

  // A bin's, by a whole warp.
  SAFEFFT_INLINE void pack_bin(unsigned bin, const float* matrix, unsigned lane) const {
    auto weight = [&](unsigned i) { return __ldg(matrix + bin * bands + i); };
    auto [low, high, count] = extent<kWarp>(weight, bands, lane);
    low = min(low, bands - 2), count = count ? high - low : 0;
    if (lane == 0)
      *of_bin(bin) = {bit_cast<float>(low), bit_cast<float>(count), weight(low), weight(low + 1)};
  }

  // The first weight that is not 0, the one after the last, and how many there are.
  template <int Team, class Weight>
  static SAFEFFT_INLINE uint3 extent(Weight weight, unsigned length, unsigned member) {
    unsigned low = length, high = 0, count = 0;
    _Pragma("unroll 4") for (unsigned i = member; i < length; i += Team) {
      if (weight(i) != 0) low = min(low, i), high = i + 1, ++count;
    }
    return {length - max_across<Team>(length - low), max_across<Team>(high),
            sum_across<Team>(count)};
  }
};

}  // namespace safefft::cuda
