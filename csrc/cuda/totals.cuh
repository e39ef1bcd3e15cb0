// A GPU's forms of the kernels in formulas/totals.h, and its loss of two spectra.
#pragma once

#include "../formulas/storage.h"
#include "../formulas/losses.h"
#include "../formulas/totals.h"
#include "filters.cuh"
#include "sweep.cuh"

namespace safefft::cuda {

// The first blocks take a chunk of a row each. Then each part has `blocks_each`: one for its
// window, one for each band of its filters, and in the others a warp for each bin.
template <class X, class Y>
struct Preparer {
  using Parameters = Prepare<float, X, Y>;

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    unsigned block = place.block, chunks = p.rows * p.chunks, each = p.blocks_each;
    if (block < chunks)
      return measure(p, block / unsigned(p.chunks), block % unsigned(p.chunks), place.thread);
    unsigned part = (block - chunks) / each, own = (block - chunks) % each;
    const Constants& sizes = p.constants[part];
    if (own == 0) {
      for (int i = place.thread; i < int(sizes.size); i += kThreads) p.centre(part, i);
    } else if (sizes.bands) {
      Filters<float> filters{p.tables[part], unsigned(sizes.bins), unsigned(sizes.bands)};
      if (--own < filters.bands) return filters.pack_band(own, p.filters[part], place.thread);
      unsigned bin = ((own - filters.bands) * kThreads + place.thread) / kWarp;
      if (bin < filters.bins) filters.pack_bin(bin, p.filters[part], place.thread % kWarp);
    }
  }

  static SAFEFFT_INLINE void measure(const Parameters& p, Index row, int chunk, unsigned thread) {
    const int length = p.length_of(row), size = divided_up(p.items, p.chunks);
    if (p.lengths && chunk + thread == 0 && length != p.lengths[row / p.rows_per_length])
      refuse_length();
    auto add = [&](float peak, auto sample, unsigned i, unsigned period, unsigned step) {
      bool counts = (period < p.items ? i % period : i) < length * step;
      return counts ? max_size(peak, size_of<float>(sample)) : peak;
    };
    const X* x = p.x + row * p.items;
    const Y* y = p.y + row * p.items;
    float peaks[2] = {};
    const unsigned end = min<int>((chunk + 1) * size, p.items);
    SAFEFFT_NO_UNROLL
    for (unsigned first = chunk * size + thread; first < end; first += 4 * kThreads) {
      X a[4];
      Y b[4];
      auto at = [&](int j) { return min(first + j * kThreads, end - 1); };
      unrolled<4>([&](int j) { a[j] = x[at(j)], b[j] = y[at(j)]; });
      unrolled<4>([&](int j) {
        peaks[0] = add(peaks[0], a[j], at(j), p.x_period, p.x_step);
        peaks[1] = add(peaks[1], b[j], at(j), p.y_period, p.y_step);
        if (p.copy && first + j * kThreads < end) ((Y*)p.copy + row * p.items)[at(j)] = b[j];
      });
    }
    unrolled<2>([&](int i) {
      float peak = max_across<kThreads>(peaks[i]);
      if (thread == 0) p.peaks[(2 * row + i) * p.chunks + chunk] = peak;
    });
  }
};

// A block for each group of rows. One group may have thousands of runs, so blocks are large.
struct Finisher {
  using Parameters = Finish<float>;
  using Total = float;
  static constexpr int threads = 1024;

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    p.run(place.block, Finisher());
  }

  template <class Visit>
  SAFEFFT_INLINE void each(unsigned rows, unsigned runs, Visit visit) const {
    _Pragma("unroll 4") for (unsigned i = threadIdx.x; i < rows * runs; i += threads)
        visit(i / runs, i % runs);
  }
  SAFEFFT_INLINE float total(float part) const { return sum_across<threads, threads>(part); }
  SAFEFFT_INLINE float highest(float part) const { return max_across<threads, threads>(part); }
  SAFEFFT_INLINE bool is_first() const { return threadIdx.x == 0; }
};

template <>
constexpr int kBlockSize<Finisher> = Finisher::threads;
template <>
constexpr int kResident<Finisher> = 1;

// A warp takes a tile of a row's samples, and visits the few runs that reach them.
template <class X>
class Gatherer {
  static constexpr int each = 16, tile = each * kWarp;

 public:
  using Parameters = Gather<float, X>;

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    const unsigned warp = unsigned(place.block) * (kThreads / kWarp) + place.thread / kWarp;
    const int samples = p.samples, tiles = divided_up(samples, tile), row = warp / tiles;
    if (row >= int(p.rows)) return;
    const int low = (warp - row * tiles) * tile, lane = place.thread % kWarp;
    const float scale = p.scale_of(row);
    float sums[each] = {};
    SAFEFFT_NO_UNROLL
    for (int part = 0; part < int(p.parts); ++part) Gatherer(p, row, part, lane).add(low, sums);

    if (p.gains) {
      GainsWalk gains(p.swept[0].template of_clip<int>(), low + lane + p.swept[0].left, kWarp);
      unrolled<each>(
          [&](int j) { sums[j] *= gains.is_covered() ? gains.of(p.gains) : 1, gains.step(); });
    }
    X* out = p.out + Index(row) * samples + (low + lane);
    unrolled<each>([&](int j) {
      if (low + lane + j * kWarp < samples) convert(sums[j] * scale, out[j * kWarp]);
    });
  }

 private:
  SAFEFFT_INLINE Gatherer(const Parameters& p, int row, int part, int lane)
      : runs_(p.swept[part]),
        f_(p.swept[part].template of_clip<int>(p.lengths ? p.lengths + row / int(p.rows_per_length)
                                                         : nullptr)),
        segments_(p.segments[part] +
                  Index(row) * int(runs_.runs * runs_.slopes) * int(runs_.pitch)),
        factors_{p.factor(row, part, 0), p.factor(row, part, 1)},
        lane_(lane) {
    f_.left -= runs_.lead, f_.size = runs_.width;
  }

  // The tile's own positions, and each copy of it in the padding. Its mirror images hold the same
  // samples backwards, but for the two at which a reflection turns.
  SAFEFFT_INLINE void add(int low, float (&sums)[each]) const {
    const int high = min(low + tile, f_.samples), cycle = f_.cycle();
    const int first = f_.start(0), end = f_.start(f_.frames - 1) + f_.size;
    const bool is_near = f_.may_have_copies(low) || f_.may_have_copies(high - 1);
    const bool repeats = is_near && (f_.is_mirrored() || f_.padding == kCircular);
    const int passes = low >= high                   ? 0
                       : repeats && f_.is_mirrored() ? 2
                                                     : 1,
              once = 1 - f_.repeated();
    SAFEFFT_NO_UNROLL
    for (int mirrored = 0; mirrored < passes; ++mirrored) {
      int from = mirrored ? once - min(high, f_.period - once) : low,
          to = mirrored ? once - max(low, once) : high;
      int own = mirrored ? kWarp - tile - low - lane_ - f_.repeated() : low + lane_;
      int shift = repeats ? first - to + f_.modulo(to - first, cycle) : 0;
      SAFEFFT_NO_UNROLL
      do add(from + shift, to + shift, own + shift, sums);
      while (repeats && from + (shift += cycle) < end);
      if (passes == 2)
        unrolled<each / 2>([&](int j) {
          float other = sums[j];
          sums[j] = sums[each - 1 - j], sums[each - 1 - j] = other;
        });
    }
    if (f_.padding != kReplicate) return;
    if (low == 0) add_all(first, 0, 0, sums);
    if (low < f_.period && f_.period <= high) add_all(f_.period, end, f_.period - 1 - low, sums);
  }

  // Of the positions from `first` up to `end`, sums[j] is for own + j·kWarp.
  SAFEFFT_INLINE void add(int first, int end, int own, float (&sums)[each]) const {
    each_segment(first, end, [&](const float* segment, int first, int end, float factor) {
      const unsigned place = own - first, count = max(end - first, 0);
      float values[each];
      unrolled<each>([&](int j) {
        values[j] = place + j * kWarp < count ? __ldcs(segment + own + j * kWarp) : 0;
      });
      // A term that does not count leaves no NaN.
      unrolled<each>(
          [&](int j) { sums[j] = factor == 0 ? sums[j] : fma(values[j], factor, sums[j]); });
    });
  }

  // The positions from `first` up to `end` all show one item of the tile.
  SAFEFFT_INLINE void add_all(int first, int end, int item, float (&sums)[each]) const {
    float total = 0;
    each_segment(first, end, [&](const float* segment, int first, int end, float factor) {
      SAFEFFT_NO_UNROLL
      for (int i = first + lane_; i < end && factor != 0; i += kWarp)
        total = fma(segment[i], factor, total);
    });
    total = sum_across<kWarp>(total);
    unrolled<each>([&](int j) { sums[j] += j * kWarp == item - lane_ ? total : 0; });
  }

  // Visits those that reach these positions: indexed by position, and with the part that they hold.
  template <class Visit>
  SAFEFFT_INLINE void each_segment(int first, int end, Visit visit) const {
    const int run = runs_.run, pitch = runs_.pitch, slopes = runs_.slopes;
    int i = unsigned(max(first + f_.left + f_.hop - f_.size, 0)) / (run * f_.hop);
    SAFEFFT_NO_UNROLL
    for (; i * run < f_.frames && f_.start(i * run) < end; ++i) {
      const int start = f_.start(i * run), last = f_.start(min(i * run + run, f_.frames) - 1);
      const float* segment = segments_ + Index(i * slopes) * pitch - start;
      SAFEFFT_NO_UNROLL
      for (int k = 0; k < slopes; ++k, segment += pitch)
        visit(segment, max(first, start), min(end, last + f_.size), k ? factors_[1] : factors_[0]);
    }
  }

  const Runs& runs_;
  FramingIn<int> f_;  // of the clip's segments, which leave out the window's zeros
  const float* segments_;
  float factors_[2];
  int lane_;
};

// A loss of two spectra. A block takes a `run` of a row's numbers, and a thread one bin at a time.
template <class Task>
struct OfSpectra {
  struct Parameters : Task, SpectraLayout, Sweep<float, Complex<float>> {};
  using Number = float;

  const Parameters& job;
  Clip<float> clip;
  const Point *xs, *ys;
  int frames, bin, frame;
  Complex<float> own;
  float terms[kTerms] = {};

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    const int row = unsigned(place.block) / unsigned(p.runs), run = place.block - row * p.runs;
    const int count = p.height * p.frames, end = min((run + 1) * int(p.run), count);
    const Task& task = p;
    float peaks[2];
    unrolled<2>([&](int i) {
      peaks[i] = max_across<kThreads>(
          place.thread < p.chunks ? p.peaks[(2 * row + i) * p.chunks + place.thread] : 0);
    });
    OfSpectra self{p, p.clip_of(row, peaks[0], peaks[1]), (const Point*)p.x + Index(row) * count,
                   (const Point*)p.y + Index(row) * count, p.framing_of(row).frames};
    SAFEFFT_NO_UNROLL
    for (unsigned i = run * int(p.run) + place.thread; i < end; i += kThreads) {
      self.bin = i / unsigned(p.x_bin_step) % unsigned(p.height);
      self.frame = i / unsigned(p.x_frame_step) % unsigned(p.frames);
      self.own = {};
      if (self.frame < self.frames) self.own = Point(self.xs[i]), task.apply(self);
      if (p.slopes) ((Point*)p.segments)[Index(row) * count + i] = self.own;
    }
    self.terms[kDistance] = sum_across<kThreads>(self.terms[kDistance] * p.weight);
    if (place.thread == 0) p.write_sums(row, run, self.terms, run ? 0 : self.frames, self.clip);
  }

  // As a frame, and as its one bin.
  template <class Visit>
  SAFEFFT_INLINE void each_bin(Visit visit) {
    visit(*this);
  }
  template <class Function>
  SAFEFFT_INLINE void replace_x(float value, Function function) {
    own = function(own, value);
  }
  SAFEFFT_INLINE float bins(int) const { return 0; }
  SAFEFFT_INLINE bool has_slopes() const { return job.slopes; }
  SAFEFFT_INLINE bool are_spectra_moderate() const { return false; }

  SAFEFFT_INLINE float& operator[](float& number) const { return number; }
  SAFEFFT_INLINE Complex<float> x() const { return own; }
  SAFEFFT_INLINE Complex<float> y() const { return y(bin, frame); }
  SAFEFFT_INLINE void set_x(Complex<float> z) { own = z; }

  SAFEFFT_INLINE Complex<float> y(int bin, int frame) const {
    return Point(ys[bin * int(job.y_bin_step) + frame * int(job.y_frame_step)]);
  }

  SAFEFFT_INLINE tasks::Gaps<float> gaps() const {
    auto gap = [&](int i, int j) {
      i = clamp<int>(bin + i, 0, job.height - 1), j = clamp(frame + j, 0, frames - 1);
      return Task::gap(Point(xs[i * int(job.x_bin_step) + j * int(job.x_frame_step)]), y(i, j));
    };
    return {gap(0, 0), gap(-1, 0), gap(1, 0), gap(0, -1), gap(0, 1), 1};
  }
};

}  // namespace safefft::cuda
