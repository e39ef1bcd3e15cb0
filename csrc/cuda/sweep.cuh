// The sweep on a GPU. A team of threads, which is often one warp, walks a run of one row's frames.
// It adds their slopes into a segment of its own, so it needs no atomics and repeats no frame.
// `Gather` in totals.cuh then adds up the segments.
#pragma once

#include "../formulas/storage.h"
#include "team.cuh"

namespace safefft::cuda {

// What safefft/_spectral/sweep.py has chosen for a kernel.
template <int Threads, int Resident, int Pitch, int Slopes, int Zeros, bool HasBands, bool HasGains,
          bool IsHopEven, bool HasLengths>
struct Shape {
  static constexpr int threads = Threads, resident = Resident;  // see `kResident`
  static constexpr int pitch = Pitch;                           // between frames' points
  static constexpr int slopes = Slopes;
  static constexpr int zeros = Zeros;  // the window is 0 for so many points at each end of a column
  static constexpr bool has_bands = HasBands, has_gains = HasGains;
  static constexpr bool has_lengths = HasLengths;  // a loss tests for them at run time
  static constexpr bool is_hop_even = IsHopEven;   // so that segments can be written in pairs
};

SAFEFFT_INLINE void refuse_length() {
  __assertfail("safefft: lengths must fit the input, and be 0 or enough for a frame", "", 0, "", 1);
}

// Walks the table of safefft/_spectral/envelope.py in equal steps, without dividing at each. It
// starts `along` samples after the first frame does.
class GainsWalk {
 public:
  SAFEFFT_INLINE GainsWalk(const FramingIn<int>& f, int along, unsigned step)
      : f_(f),
        hop_(unsigned(along) / f.hop),
        offset_(along - hop_ * f.hop),
        hops_(step / f.hop),
        rest_(step % f.hop) {}

  SAFEFFT_INLINE float of(const float* gains) const {
    return __ldg(gains + (f_.gains_at(hop_) + offset_));
  }
  SAFEFFT_INLINE bool is_covered() const {
    return max(hop_ - f_.frames + 1, 0) * f_.hop + offset_ < f_.size;
  }
  SAFEFFT_INLINE void step() {
    hop_ += hops_, offset_ += rest_;
    if (offset_ >= f_.hop) offset_ -= f_.hop, ++hop_;
  }

 private:
  const FramingIn<int> f_;
  int hop_, offset_, hops_, rest_;
};

template <class Task, class Fft, class Shape, class X, class Y>
class Sweeper {
  using Job = Sweep<float, X, Y>;
  using Frame = TeamsFrame<Task, Fft, Shape, Job>;
  using Column = Complex<float>[Fft::radix];
  static constexpr int team = Frame::team, teams = Shape::threads / team;
  static constexpr bool is_alone = team == Shape::threads;
  static constexpr int step = 2 * Fft::columns;  // between the samples of a column's points

 public:
  struct Parameters : Task, Job {};

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    extern __shared__ __align__(16) Point shared[];
    unsigned slot = is_alone ? 0 : place.thread / team;
    unsigned walker = unsigned(place.block) * teams + slot, runs = p.runs;
    bool has_run = is_alone || (slot < teams && walker < unsigned(p.rows) * runs);
    int row = has_run ? walker / runs : 0, run = has_run ? walker - row * runs : 0;
    FramingIn<int> framing =
        Task::is_loss || Shape::has_lengths ? p.framing_of(row) : p.template of_clip<int>();
    int first = run * int(p.run), end = has_run ? min(first + int(p.run), framing.frames) : 0;
    if constexpr (Shape::has_lengths && !Shape::slopes) {
      if (has_run && first == 0) check_length(p, row, framing);
      if (has_run && first >= end) clear(p, row, first, place.thread % team);
      if (is_alone && first >= end) return;
    }
    typename Frame::Team kept{p, shared + slot * Frame::sides * Shape::pitch, unsigned(row)};
    if constexpr (Task::is_loss) kept.clip = clip_of(p, row, place.thread % team);

    const Task& task = p;
    float terms[kTerms] = {};
    // The block's teams go in step. With nothing to add up, each takes one frame.
    constexpr int around = Task::looks_around, threads = Shape::threads;
    int steps = is_alone ? end - first : p.run;
    if constexpr (Task::is_loss && !is_alone) steps = max_across<threads, threads>(end - first);
    if constexpr (!Task::is_loss && !Shape::slopes) steps = 1;
    int last = first < end ? min(end + around, framing.frames) : 0;
    SAFEFFT_NO_UNROLL
    for (int i = -around; i < steps + around; ++i) {
      Frame frame(kept, first + i, (is_alone && !around) || unsigned(first + i) < last);
      if constexpr (Task::signals > 0) analyse(task, frame, framing), frame.untangle(p.scale / 2);
      if constexpr (around) frame.step_back(i > 0 && frame.index <= end);
      task.apply(frame);
      unrolled<kTerms * Task::is_loss>([&](int k) {
        terms[k] += frame.is_wanted ? frame.terms[k] * (k == kDistance ? p.weight : 1) : 0;
        asm volatile(""
                     : "+f"(terms[k]));  // or the compiler sums them after the adjoint, and spills
      });
      if constexpr (Shape::slopes > 0) synthesise(task, frame, walker, i - around);
      else if (Task::is_loss) __syncthreads();
    }
    if constexpr (Task::is_loss) {
      unrolled<kTerms>([&](int k) { terms[k] = sum_across<team, threads>(terms[k]); });
      if (has_run && place.thread % team == 0)
        p.write_sums(row, run, terms, max(end - first, 0), kept.clip);
    }
  }

 private:
  static SAFEFFT_INLINE bool is_zero(int j) { return min(j, Fft::radix - 1 - j) < Shape::zeros; }

  // Only an empty clip may have no frame. A backward pass need not check again.
  static SAFEFFT_INLINE void check_length(const Job& job, int row, const FramingIn<int>& f) {
    if (f.samples != job.lengths[row / int(job.rows_per_length)] || (f.samples && !f.frames))
      refuse_length();
  }

  // A frame past the clip's end gives zeros.
  static SAFEFFT_INLINE void clear(const Job& job, Index row, int frame, int member) {
    const int count = Shape::has_bands ? job.bands : (Fft::half + 1) * (job.analysed ? 2 : 1);
    float* out = job.analysed ? (float*)job.analysed : job.output;
    SAFEFFT_NO_UNROLL
    for (int i = member; i < count; i += team) out[(row * int(job.frames) + frame) * count + i] = 0;
  }

  static SAFEFFT_INLINE Clip<float> clip_of(const Job& job, Index row, int member) {
    const float* peaks = job.peaks + 2 * row * job.chunks;
    float x = 0, y = 0;
    SAFEFFT_NO_UNROLL
    for (int i = member, chunks = job.chunks; i < chunks; i += team)
      x = max(x, __ldg(peaks + i)), y = max(y, __ldg(peaks + chunks + i));
    return job.clip_of(row, max_across<team, Shape::threads>(x),
                       max_across<team, Shape::threads>(y));
  }

  // This thread's side, and its part in that side's transform.
  static SAFEFFT_INLINE Fft fft_of(const Frame& frame, int& side) {
    unsigned member = thread_anew() % team;
    side = member / Fft::lanes;
    return {frame.points + side * Shape::pitch, member % Fft::lanes, frame.is_idle()};
  }

  static SAFEFFT_INLINE void analyse(const Task& task, const Frame& frame,
                                     const FramingIn<int>& framing) {
    const Job& job = frame.job;
    const Index origin = Index(frame.row) * int(job.samples);
    int side, start = framing.start(frame.index);
    Fft fft = fft_of(frame, side);
    if constexpr (Task::conditions) analyse_conditioned(task, frame, framing, fft);
    else
      fft.forward([&](unsigned column, Column& v, Point* spare) {
        const float* window = job.window + 2 * column;
        int position = start + 2 * column;
        bool is_inside =
            start >= 0 && start + Fft::size <= framing.samples && frame.clip.scale == 1;
        auto read = [&](auto* signal) {
          if (is_inside) read_inside(signal + origin + position, v);
          else
            read_anywhere(signal + origin, position, framing, quick::reciprocal(frame.clip.scale),
                          v, spare);
        };
        if constexpr (kIsSame<X, Y>) read(side ? job.y : job.x);
        else side ? read(job.y) : read(job.x);
        if constexpr (Shape::has_gains) {
          GainsWalk even(framing, position + framing.left, step),
              odd(framing, position + framing.left + 1, step);
          unrolled<Fft::radix>([&](int j) {
            float second = Shape::is_hop_even ? even.of(job.gains + 1) : odd.of(job.gains);
            v[j] = {v[j].re * even.of(job.gains), v[j].im * second}, even.step(), odd.step();
          });
        }
        unrolled<Fft::radix>([&](int j) {
          Complex<float> w = load(window + j * step);
          v[j] = is_zero(j) ? Complex<float>{} : Complex<float>{v[j].re * w.re, v[j].im * w.im};
        });
      });
  }

  // A frame that is conditioned waits here, behind the points, while the team sums it.
  static SAFEFFT_INLINE float* staged(const Frame& frame) {
    static_assert(Shape::pitch >= Fft::room + Fft::half && Shape::pitch >= 2 * Frame::column);
    return reinterpret_cast<float*>(frame.points + Shape::pitch - Fft::half);
  }

  static SAFEFFT_INLINE void analyse_conditioned(const Task& task, const Frame& frame,
                                                 const FramingIn<int>& f, Fft fft) {
    const X* signal = frame.job.x + Index(frame.row) * int(frame.job.samples);
    const int start = f.start(frame.index), width = fft.is_idle ? 0 : task.length;
    float *samples = staged(frame), sum = 0;
    if (start >= 0 && start + width <= f.samples) {
      _Pragma("unroll 8") for (int i = fft.lane; i < width; i += team) sum += samples[i] =
          signal[start + i];
    } else {
      SAFEFFT_NO_UNROLL
      for (int i = fft.lane; i < width; i += team) {
        int source = f.source(start + i);
        sum += samples[i] = source < 0 ? 0 : float(signal[source]);
      }
    }
    const float mean = task.mean(sum_across<team, Shape::threads>(sum));
    __syncthreads();
    fft.forward([&](int column, Column& v, Point*) {
      unrolled<Fft::radix>([&](int j) {
        const int i = 2 * column + j * step;
        v[j] = {};
        if (i >= width) return;
        Complex<float> w = load(frame.job.window + i);
        v[j].re = task.conditioned(samples[i], samples[max(i - 1, 0)], mean) * w.re;
        if (i + 1 < width) v[j].im = task.conditioned(samples[i + 1], samples[i], mean) * w.im;
      });
    });
  }

  // The transpose of that. The first slopes of the `segment` have been `written`.
  static SAFEFFT_INLINE void synthesise_conditioned(const Task& task, const Frame& frame, Fft fft,
                                                    float* segment, int written) {
    const int width = frame.is_wanted ? task.length : 0;
    float *slopes = staged(frame), sum = 0;
    fft.adjoint([&](int column, Column& v) {
      unrolled<Fft::radix>([&](int j) {
        const int i = 2 * column + j * step;
        Complex<float> w = Point(*(const Point*)(frame.job.window + i));
        w = {i < width ? v[j].re * w.re : 0, i + 1 < width ? v[j].im * w.im : 0};
        sum += w.re + w.im, *(Point*)(slopes + i) = w;
      });
    });
    const float mean = task.mean(sum_across<team, Shape::threads>(sum));
    _Pragma("unroll 8") for (int i = fft.lane; i < (width ? int(frame.job.width) : 0); i += team) {
      float own = i < width ? task.slope(i, slopes[i], i + 1 < width ? slopes[i + 1] : 0, mean) : 0;
      segment[i] = own + (i < written ? segment[i] : 0);
    }
    __syncthreads();
  }

  // Straight from memory into the registers of the first pass.
  template <class Sample>
  static SAFEFFT_INLINE void read_inside(const Sample* in, Column& v) {
    using Two = Aligned<Sample>;
    if (reinterpret_cast<unsigned long long>(in) % sizeof(Two) == 0) {
      unrolled<Fft::radix>([&](int j) { assign<Sample>(Two(*(const Two*)(in + j * step)), v[j]); });
    } else {
      unrolled<Fft::radix>([&](int j) { v[j] = {in[j * step], in[j * step + 1]}; });
    }
  }

  // By way of shared memory, so that its loops can stay short. A run that is slow here holds up the
  // whole kernel, so the usual padding, which is shorter than the signal, has no branches.
  template <class Sample>
  static SAFEFFT_INLINE void read_anywhere(const Sample* signal, int position,
                                           const FramingIn<int>& f, float shrink, Column& v,
                                           Point* spare) {
    auto sample = [&](unsigned i) {
      float found = signal[i < f.samples ? i : 0] * shrink;
      return i < f.samples ? found : 0;
    };
    auto copy = [&](int j, auto source) {
      int first = position + j * step;
      spare[j * Fft::stride] = Complex<float>{sample(source(first)), sample(source(first + 1))};
    };
    if (f.padding == kConstant || f.margin() < f.period) {
      // The nearest sample, and a step from it for each position outside the signal.
      const int last = f.period - 1, slope = f.padding == kReflect ? -1 : f.padding != kReplicate;
      const int wrap = f.padding == kCircular ? f.period : 0;
      auto source = [&](int i) {
        int nearest = max(min(i, last), 0), outside = i - nearest;
        return nearest + slope * outside - wrap * max(min(outside, 1), -1);
      };
      _Pragma("unroll 8") for (int j = Shape::zeros; j < Fft::radix - Shape::zeros; ++j)
          copy(j, source);
    } else {
      SAFEFFT_NO_UNROLL
      for (int j = 0; j < Fft::radix; ++j) copy(j, [&](int i) { return f.source(i); });
    }
    unrolled<Fft::radix>([&](int j) { v[j] = Point(spare[j * Fft::stride]); });
  }

  // Adds frame i of the run to its segment, of which the frames before have written a part.
  static SAFEFFT_INLINE void synthesise(const Task& task, Frame& frame, unsigned walker, int i) {
    const Job& job = frame.job;
    frame.tangle();
    int side;
    Fft fft = fft_of(frame, side);
    fft.is_idle |= Shape::slopes < Frame::sides && side >= Shape::slopes;
    const unsigned width = frame.is_wanted ? job.width : 0,
                   written = i && width ? width - job.hop : 0;
    float* segment =
        job.segments + (Index(walker) * Shape::slopes + side) * int(job.pitch) + i * int(job.hop);
    if constexpr (Task::conditions)
      synthesise_conditioned(task, frame, fft, segment, max<int>(written, 0));
    else
      fft.adjoint([&](unsigned column, Column& v) {
        const int first = 2 * column - int(job.lead);
        const float* window = job.window + 2 * column;
        float* out = segment + first;
        // Bit j says whether the segment's sample at + j·step is from 0 and under the limit.
        auto within = [](int at, int limit) {
          auto under = [](int room) {
            return unsigned((1ull << divided_up(max(room, 0), step)) - 1);
          };
          return under(limit - at) & ~under(-at);
        };
        const unsigned old_re = within(first, written), old_im = within(first + 1, written);
        const unsigned covered = within(first, width);
        // The loads of a batch are under way together. There are not the registers for more.
        constexpr int batch = Fft::radix > 24 ? 16 : Task::looks_around ? 8 : Fft::radix;
        unrolled<divided_up(Fft::radix, batch)>([&](int turn) {
          auto each = [&](auto visit) {
            unrolled<Fft::radix>([&](int j) {
              if (j / batch == turn && !is_zero(j)) visit(j, out + j * step);
            });
          };
          each([&](int j, float* at) {
            // With `load`, the assembler would keep the whole window in registers since `analyse`.
            Complex<float> w = Point(*(const Point*)(window + j * step)), sum{};
            if (Shape::is_hop_even && old_re & 1u << j) sum = Point(*(Point*)at);
            if (!Shape::is_hop_even && old_re & 1u << j) sum.re = at[0];
            if (!Shape::is_hop_even && old_im & 1u << j) sum.im = at[1];
            v[j] = {fma(v[j].re, w.re, sum.re), fma(v[j].im, w.im, sum.im)};
          });
          each([&](int j, float* at) {
            if (!(covered & 1u << j)) return;
            if (Shape::is_hop_even) *(Point*)at = v[j];
            else at[0] = v[j].re, at[1] = v[j].im;
          });
        });
      });
  }
};

template <class Task, class Fft, class Shape, class X, class Y>
constexpr int kBlockSize<Sweeper<Task, Fft, Shape, X, Y>> = Shape::threads;
template <class Task, class Fft, class Shape, class X, class Y>
constexpr int kResident<Sweeper<Task, Fft, Shape, X, Y>> = Shape::resident;

}  // namespace safefft::cuda
