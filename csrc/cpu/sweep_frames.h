// A frame as the tasks of formulas/tasks.h see it on a CPU: a vector of frames, one in each lane.
#pragma once

#include <algorithm>

#include "lanes.h"
#include "staging.h"
#include "sweep.h"

namespace safefft::cpu {

// A filter bank, less the zeros at the ends of each band.
template <class T>
struct Filters {
  struct Band {
    Index low, high;
    T width;  // how many bins it covers
  };
  std::vector<Band> bands;
  std::vector<T> weights;

  Filters(const T* matrix, Index bins, Index count) : bands(count, {bins, 0, 0}) {
    for (Index bin = 0; bin < bins; ++bin) {
      for (Index i = 0; i < count; ++i)
        if (matrix[bin * count + i] != 0)
          bands[i] = {min(bands[i].low, bin), bin + 1, bands[i].width + 1};
    }
    for (Index i = 0; i < count; ++i)
      for (Index bin = bands[i].low; bin < bands[i].high; ++bin)
        weights.push_back(matrix[bin * count + i]);
  }
};

template <class T, class Job>
struct LanesFrame {
  using Number = Reals<T>;
  using Column = Reals<T>*;
  static constexpr int lanes = kLanes<T>;

  const Job& job;
  const Filters<T>& filters;
  Index height, row;   // the first is in bins
  Index first, count;  // the frame in lane 0, and the end of the lanes that have one
  Clip<T> clip;
  Complexes<T>*x, *y;  // with a spare bin, like every column
  Column room;         // for kColumns, of which the last holds the gaps
  Column staged;       // the frames' part of `grad` or `output`
  Number* terms;

  static constexpr Index kColumns = 7;
  static Index pitch(Index height, Index bands) { return max(height, bands) + 3; }

  struct At {
    const LanesFrame& frame;
    Index i;
    int lane;

    SAFEFFT_INLINE Complex<T> x() const { return frame.x[i][lane]; }
    SAFEFFT_INLINE Complex<T> y() const { return frame.y[i][lane]; }
    SAFEFFT_INLINE void set_x(Complex<T> z) const { frame.x[i].set(lane, z); }
    SAFEFFT_INLINE void set_y(Complex<T> z) const { frame.y[i].set(lane, z); }
    SAFEFFT_INLINE T& operator[](Number& number) const { return number[lane]; }
    SAFEFFT_INLINE T& operator[](Column column) const { return column[i][lane]; }
    SAFEFFT_INLINE T width() const { return frame.filters.bands[i].width; }

    // Lane 0 is there as the frame before lane 1. The lanes before it gave it its other slopes.
    SAFEFFT_INLINE tasks::Gaps<T> gaps() const {
      const T* gap = frame.gaps()[i].lanes + lane;
      T own = gap[0], before = gap[-1], after = gap[1];
      int lowest = frame.first < 0, highest = frame.count - 1;
      return {own,
              gap[-lanes],
              gap[lanes],
              lane > lowest ? before : own,
              (lane >= lowest) & (lane < highest) ? after : own,
              lane > 0 ? T(1) : T(0)};
    }
  };

  template <class Visit>
  SAFEFFT_INLINE void each_bin(Visit visit) const {
    each(height, visit);
  }
  template <class Visit>
  SAFEFFT_INLINE void each_band(Visit visit) const {
    each(job.bands, visit);
  }

  // Bins go in twos, because one power is too long a chain to keep the processor busy.
  template <class Function>
  SAFEFFT_INLINE void replace_x(Column values, Function function) const {
    for (Index bin = 0; bin < height; bin += 2) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        Complex<T> low = function(x[bin][lane], values[bin][lane]);
        Complex<T> high = function(x[bin + 1][lane], values[bin + 1][lane]);
        x[bin].set(lane, low), x[bin + 1].set(lane, high);
      }
    }
  }

  SAFEFFT_INLINE Column bins(int i) const { return room + i * pitch(height, job.bands); }
  SAFEFFT_INLINE Column bands(int i) const { return bins(3 + i); }
  SAFEFFT_INLINE bool has_bands() const { return job.bands; }
  SAFEFFT_INLINE bool has_slopes() const { return job.slopes; }

  // Whether the formulas may skip scaling.
  SAFEFFT_INLINE bool are_moderate(Column column) const {
    return are_moderate(column->lanes, height * lanes);
  }
  SAFEFFT_INLINE bool are_spectra_moderate() const {
    return are_moderate(&clip.floor, 1) && are_moderate(x->re.lanes, 2 * height * lanes) &&
           (!job.y || are_moderate(y->re.lanes, 2 * height * lanes));
  }

  SAFEFFT_INLINE Number total(const Number& number) const { return number; }
  SAFEFFT_INLINE Number highest(const Number& number) const { return number; }
  SAFEFFT_INLINE Number larger(Number a, const Number& b) const {
    SAFEFFT_EACH_LANE(lane) a[lane] = max(a[lane], b[lane]);
    return a;
  }
  SAFEFFT_INLINE bool is_any_over(const Number& number, T limit) const {
    bool is_over = false;
    for (int lane = 0; lane < count; ++lane) is_over |= number[lane] > limit;
    return is_over;
  }
  SAFEFFT_INLINE bool is_own_within(const Number& number, T least) const {
    return std::all_of(number.lanes, number.lanes + count,
                       [=](T x) { return x >= least && x < infinity<T>(); });
  }

  SAFEFFT_INLINE void gather(Column from, Column to) const {
    const T* weight = filters.weights.data();
    for (const auto& band : filters.bands) {
      Number sum{};
      for (Index bin = band.low; bin < band.high; ++bin, ++weight) {
        SAFEFFT_EACH_LANE(lane)  // hot
          sum[lane] = fma(*weight, from[bin][lane], sum[lane]);
      }
      *to++ = sum;
    }
  }

  SAFEFFT_INLINE void gather(Column a, Column b, Column to_a, Column to_b) const {
    gather(a, to_a), gather(b, to_b);
  }

  SAFEFFT_INLINE void spread(Column from, Column to) const {
    std::fill_n(to, height, Number{});
    const T* weight = filters.weights.data();
    for (const auto& band : filters.bands) {
      const Number value = *from++;
      for (Index bin = band.low; bin < band.high; ++bin, ++weight) {
        SAFEFFT_EACH_LANE(lane)  // hot
          to[bin][lane] = fma(*weight, value[lane], to[bin][lane]);
      }
    }
  }

  SAFEFFT_INLINE void write_spectrum(T edge) const {
    weigh_edges(edge);
    Index stride = 2 * height, bin = 0;
    T* out = reinterpret_cast<T*>(job.analysed + (row * job.frames + first) * height);
    for (; count == lanes && bin + lanes / 2 <= height; bin += lanes / 2)
      transpose(x[bin].re.lanes, lanes, out + 2 * bin, stride);
    for (Index lane = 0; lane < count; ++lane) {
      for (Index k = bin; k < height; ++k)
        out[lane * stride + 2 * k] = x[k].re[lane], out[lane * stride + 2 * k + 1] = x[k].im[lane];
    }
  }

  SAFEFFT_INLINE void read_spectrum(T edge) const {
    read(job.spectrum.data + row * job.spectrum.strides[0], job.spectrum.strides[1],
         job.spectrum.strides[2], x);
    weigh_edges(edge);
  }

  template <class Function>
  SAFEFFT_INLINE void write_output(Function function) const {
    Column values = job.bands ? bins(0) : staged;
    for (Index bin = 0; bin < height; bin += 2) {
      SAFEFFT_EACH_LANE(lane) {  // hot
        T low = function(x[bin][lane]), high = function(x[bin + 1][lane]);
        values[bin][lane] = low, values[bin + 1][lane] = high;
      }
    }
    gather(values, staged);
  }

  SAFEFFT_INLINE Column read_grad() const {
    if (job.bands) spread(staged, bins(0));
    return job.bands ? bins(0) : staged;
  }

  // What follows is for the sweep.

  // The lanes' frames of a row of spectra, with zeros in those that have none.
  SAFEFFT_INLINE void read(const Complex<T>* spectra, Index frame_step, Index bin_step,
                           Complexes<T>* to) const {
    const T* in = reinterpret_cast<const T*>(spectra);
    Index stride = 2 * frame_step, gap = 2 * bin_step, bin = 0, start = first * stride;
    bool is_full = count == lanes && first >= 0;
    for (; is_full && gap == 2 && bin + lanes / 2 <= height; bin += lanes / 2)
      transpose(in + start + 2 * bin, stride, to[bin].re.lanes, lanes);
    for (; is_full && stride == 2 && bin < height; ++bin) {
      const T* line = in + start + bin * gap;
      SAFEFFT_EACH_LANE(lane)  // hot
        to[bin].set(lane, {line[2 * lane], line[2 * lane + 1]});
    }
    for (; bin < height; ++bin) {
      to[bin] = {};
      for (Index lane = first < 0, at = start + bin * gap; lane < count; ++lane)
        to[bin].set(lane, {in[at + lane * stride], in[at + lane * stride + 1]});
    }
  }

  // By value, so that the compiler knows that no store changes them.
  template <class Task>
  static SAFEFFT_INLINE void run(Task task, LanesFrame frame) {
    if constexpr (Task::looks_around) {
      Column gaps = frame.gaps();
      frame.each_bin(SAFEFFT_AT { at[gaps] = Task::gap(at.x(), at.y()); });
      gaps[-1] = gaps[0], gaps[frame.height] = gaps[frame.height - 1];
    }
    task.apply(frame);
  }

 private:
  template <class Visit>
  SAFEFFT_INLINE void each(Index end, Visit visit) const {
    for (Index i = 0; i < end; ++i) {
      SAFEFFT_EACH_LANE(lane) visit(At{*this, i, lane});  // hot
    }
  }

  SAFEFFT_INLINE Column gaps() const { return bins(kColumns - 1) + 1; }

  static SAFEFFT_INLINE bool are_moderate(const T* values, Index count) {
    Sizes<T> sizes;
    for (Index i = 0; i < count; ++i) sizes.expect_moderate(values[i]);
    return sizes.are_within();
  }

  SAFEFFT_INLINE void weigh_edges(T edge) const {
    for (Index bin : {Index(0), height - 1}) {
      for (int lane = 0; lane < lanes; ++lane)
        x[bin].set(lane, weighed(x[bin][lane], bin, job.size, T(1), edge));
    }
  }
};

}  // namespace safefft::cpu
