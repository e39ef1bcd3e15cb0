// The sweep on a GPU: it frames signals, transforms them in shared memory, runs a task on their
// spectra, and turns the task's slopes back into signals.
//
// A block owns a run of one row's frames, and the samples at which those start. It also works
// through the other frames that reach its samples, so no two blocks write to one place.
#pragma once

#include "fft.cuh"
#include "filters.cuh"
#include "frames.cuh"

namespace safefft::cuda {

// safefft/_spectral/gpu_sweep.py declares this. Comments say how it differs from a CPU's `Sweep`.
struct Job : Framing {
  Index rows, grads, outputs, bands;
  double scale;
  Index width;      // of the window, which lies in the middle of the frame
  Index run, runs;  // the frames of a block, and the blocks of a row; the last ones may be idle

  const float *x, *y;
  float *gradient, *second_gradient;  // these are written, and not added to
  const float *window, *gains;
  const float* filters;  // the tables of `Filters`
  Strided<const float, 3> grad;
  Strided<float, 3> output;  // a loss gives the sums of each run, and not of each frame
  Point* analysed;
  Strided<const Point, 3> spectrum;
  Strided<const float, 2> weights;  // null for weights of 1
  Strided<const float, 1> floors, units, batch_units;
};

// The frames that a block holds at once, as one of its threads sees them. A task replaces their
// spectra with its first and second slopes.
template <unsigned Size>
struct Group {
  using Transform = RealTransform<Size>;
  static constexpr unsigned bins = Transform::bins, team = Transform::team;
  static constexpr unsigned frames = kThreads / team;

  const Job& job;
  Point* points;  // (signals, frames, pitch)
  Index row;
  unsigned thread;
  int owned_first, owned_end;  // the block's run
  int first;                   // the frame in slot 0; those outside the row are silent

  // This thread's team has the frame in this slot.
  SAFEFFT_INLINE unsigned slot() const { return thread / team; }
  SAFEFFT_INLINE unsigned member() const { return thread % team; }

  SAFEFFT_INLINE Points signal(unsigned i, unsigned slot) const {
    return {points + (i * frames + slot) * Transform::pitch};
  }
  SAFEFFT_INLINE Points x() const { return signal(0, slot()); }
  SAFEFFT_INLINE Points y() const { return signal(1, slot()); }

  // A spare number for each of a frame's bins.
  static SAFEFFT_INLINE float* spare(unsigned slot) {
    __shared__ float numbers[frames][bins];
    return numbers[slot];
  }

  SAFEFFT_INLINE bool exists(unsigned slot) const { return first + slot < unsigned(job.frames); }
  SAFEFFT_INLINE bool is_owned(unsigned slot) const {
    return first + int(slot) >= owned_first && first + int(slot) < owned_end;
  }

  SAFEFFT_INLINE float weight(unsigned slot) const {
    return !exists(slot) ? 0 : job.weights.data ? job.weights(row, first + int(slot)) : 1;
  }

  SAFEFFT_INLINE Filters<const float> filters() const {
    return {job.filters, bins, unsigned(job.bands)};
  }

  // Over the team. The whole block must call it.
  static SAFEFFT_INLINE float sum(float value) { return sum_across<team>(value); }

  // Calls visit(i) for this thread's share of its frame's bins or bands.
  template <class Visit>
  SAFEFFT_INLINE void share(unsigned count, Visit visit) const {
    SAFEFFT_NO_UNROLL
    for (unsigned i = member(); i < count; i += team) visit(i);
  }

  // Shares out the frames' bins or bands so that neighbouring threads meet neighbours in an array,
  // whose strides along those and along the frames are given. For the item first + step, at an
  // offset from the group's, it calls visit(slot, first, step, offset). The row's last frame stands
  // in for any after it.
  template <class Visit>
  SAFEFFT_INLINE void in_order(Index stride, Index frame_stride, Visit visit) const {
    bool by_frame = frame_stride < stride;
    unsigned own = by_frame ? thread % frames : slot();
    unsigned item = by_frame ? thread / frames : member();
    Index offset = min<unsigned>(own, job.frames - 1 - first) * frame_stride + item * stride;
    in_rounds<bins, team>(item, [&](unsigned round) {
      visit(own, item, round * team, offset);
      offset += team * stride;
    });
  }
};

// What a task is, unless it says otherwise.
template <unsigned Size>
struct Task {
  static constexpr unsigned size = Size;
  static constexpr int signals = 1;  // that it transforms
  static constexpr int slopes = 1;   // at most
  static constexpr int context = 0;  // the earlier frames that a frame's terms depend on
  static constexpr bool takes_gains = false;

  SAFEFFT_INLINE void finish(const Group<Size>&, unsigned run) {}
};

template <class Task>
class Sweep {
  using Frames = Group<Task::size>;
  using Transform = typename Frames::Transform;

 public:
  struct Parameters : Task::Options, Job {};

  static SAFEFFT_INLINE void run(const Parameters& p, Place place) {
    __shared__ Point points[(Task::signals == 2 ? 2 : 1) * Frames::frames * Transform::pitch];
    unsigned row = unsigned(place.block) / unsigned(p.runs), run = place.block - row * p.runs;
    int first = min(run * p.run, p.frames), end = min(first + p.run, p.frames);
    Frames group{p, points, row, place.thread, first, end};
    Sweep sweep(group);
    Task task(p, group);

    constexpr int step = Frames::frames - Task::context;
    for (int frame = sweep.next(0); frame < sweep.under_.frames; frame = sweep.next(frame + step)) {
      group.first = frame - Task::context, group.thread = thread_anew();
      sweep.under_.first = max(group.first, 0);
      sweep.under_.end = min(frame + step, sweep.under_.frames);
      if constexpr (Task::signals > 0) sweep.analyse();
      task.run(group);
      __syncthreads();
      if (sweep.slopes_) sweep.synthesise();
    }
    task.finish(group, run);
  }

 private:
  // Works out the block's samples and the frames that reach them, and clears their gradients.
  SAFEFFT_INLINE explicit Sweep(const Frames& group)
      : group_(group),
        job_(group.job),
        under_(job_),
        lead_((Task::size - int(job_.width)) / 2),
        scale_(narrow<float>(job_.scale) / 2),  // the transform doubles
        slopes_(Task::slopes == 0 || !job_.gradient ? 0
                : Task::slopes == 2 && job_.second_gradient ? 2 : 1),
        first_(group.owned_first),
        end_(group.owned_end),
        tail_(under_.frames) {
    Stretch& f = under_;
    f.size = job_.width, f.left -= lead_;
    if (!slopes_ || first_ == end_) return;
    low_ = first_ ? clamp(f.start(first_), 0, f.samples) : 0;
    high_ = end_ < f.frames ? clamp(f.start(end_), 0, f.samples) : f.samples;
    first_ -= (f.size - 1) / f.hop, end_ += Task::context;
    if (f.padding != kConstant) {
      bool is_early = low_ <= f.margin(), is_late = high_ >= f.period - f.margin();
      if (f.padding == kCircular ? is_late : is_early)
        head_ = divided_up(max(f.left, 0), f.hop) + Task::context;
      if (f.padding == kCircular ? is_early : is_late)
        tail_ = max(f.period + f.left - f.size + f.hop, 0) / f.hop;
    }
    for (int sample = low_ + group.thread; sample < high_; sample += kThreads) {
      gradient(0)[sample] = 0;
      if (slopes_ == 2) gradient(1)[sample] = 0;
    }
  }

  // The first frame, from this one on, that the block needs.
  SAFEFFT_INLINE int next(int frame) const {
    if (frame < head_ || frame >= tail_) return frame;
    return frame < end_ && first_ < end_ ? min(max(frame, first_), tail_) : tail_;
  }

  SAFEFFT_INLINE float* gradient(int i) const {
    return (i ? job_.second_gradient : job_.gradient) + group_.row * job_.samples;
  }

  SAFEFFT_INLINE void analyse() const {
    const Stretch& f = under_;
    bool is_inside = f.end - f.first == Frames::frames && f.low() >= lead_ &&
                     f.high() + (int(Task::size) - f.size - lead_) <= f.samples;
    if (has_gains())
      is_inside &= f.gains_at(f.first) == f.gains_at(f.end - 1 + (f.size - 1) / f.hop);
    is_inside ? read_inside() : read_anywhere();
    __syncthreads();
    SAFEFFT_NO_UNROLL
    for (int i = 0; i < Task::signals; ++i) Transform::forward(group_.signal(i, group_.slot()));
  }

  SAFEFFT_INLINE bool has_gains() const { return Task::takes_gains && job_.gains; }

  // For frames that have no padding, and all the same gains. With no branch between them, all of a
  // thread's loads are under way at once.
  SAFEFFT_INLINE void read_inside() const {
    constexpr unsigned side = Frames::team < 16 ? 16 * Frames::team : kThreads;  // on one frame
    constexpr unsigned rounds = divided_up(Task::size, side), together = kThreads / side;
    const Stretch& f = under_;
    unsigned column = group_.thread % side, slot = group_.thread / side;
    float factors[rounds];
    in_rounds<Task::size, side>(column, [&](unsigned k) {
      unsigned offset = column + k * side - lead_;
      factors[k] = __ldg(job_.window + min<unsigned>(offset, f.size - 1)) *
                   (offset < f.size ? scale_ : 0);
    });
    if (has_gains()) {
      const float* gains = job_.gains + f.gains_at(f.first);
      in_rounds<Task::size, side>(column, [&](unsigned k) {
        factors[k] *= __ldg(gains + (column + k * side) % f.hop);
      });
    }
    Index first = group_.row * job_.samples + (f.start(f.first + slot) - lead_ + int(column));
    SAFEFFT_UNROLL
    for (int i = 0; i < Task::signals; ++i) {
      const float* in = (i ? job_.y : job_.x) + first;
      SAFEFFT_UNROLL
      for (unsigned later = 0; later < Frames::frames; later += together, in += together * f.hop) {
        float* out = &group_.signal(i, slot).sample(column) + 2 * later * Transform::pitch;
        in_rounds<Task::size, side>(column, [&](unsigned k) {
          out[k * (side + side / 8)] = __ldg(in + k * side) * factors[k];
        });
      }
    }
  }

  SAFEFFT_INLINE void read_anywhere() const {
    const Stretch& f = under_;
    SAFEFFT_NO_UNROLL
    for (unsigned k = group_.thread; k < Frames::frames * Task::size; k += kThreads) {
      unsigned slot = k / Task::size, j = k % Task::size, offset = j - lead_;
      float samples[2] = {};
      if (offset < f.size && group_.exists(slot)) {
        int position = f.start(group_.first + slot) + offset, index = f.source(position);
        float factor = __ldg(job_.window + offset) * scale_;
        if (has_gains()) factor *= f.gain(job_.gains, position);
        Index at = group_.row * job_.samples + index;
        SAFEFFT_UNROLL
        for (int i = 0; i < Task::signals; ++i)
          samples[i] = (index < 0 ? 0 : __ldg((i ? job_.y : job_.x) + at)) * factor;
      }
      SAFEFFT_UNROLL
      for (int i = 0; i < Task::signals; ++i) group_.signal(i, slot).sample(j) = samples[i];
    }
  }

  SAFEFFT_INLINE void synthesise() const {
    SAFEFFT_NO_UNROLL
    for (int i = 0; i < slopes_; ++i)
      Transform::adjoint(group_.signal(i, group_.slot()));

    const Stretch& f = under_;
    int low = f.folds() ? low_ : max(low_, f.low()), skipped = f.first - group_.first;
    int high = f.folds() ? high_ : min(high_, f.high());
    SAFEFFT_NO_UNROLL
    for (int sample = low + group_.thread; sample < high; sample += kThreads) {
      float sums[2] = {}, factor = scale_;
      float before[2] = {gradient(0)[sample], slopes_ == 2 ? gradient(1)[sample] : 0};
      f.for_each_element(sample, [&](int frame, int offset) {
        float window = __ldg(job_.window + offset);
        SAFEFFT_UNROLL
        for (int i = 0; i < Task::slopes; ++i)
          sums[i] = fma(group_.signal(i, skipped + frame).sample(lead_ + offset), window, sums[i]);
      });
      if (has_gains() && f.covers(sample)) factor *= f.gain(job_.gains, sample);
      gradient(0)[sample] = fma(sums[0], factor, before[0]);
      if (slopes_ == 2) gradient(1)[sample] = fma(sums[1], factor, before[1]);
    }
    __syncthreads();
  }

  const Frames& group_;
  const Job& job_;
  Stretch under_;  // the group's frames that exist, less the zeros beside their window
  int lead_;       // those zeros before it
  float scale_;
  int slopes_;
  int low_ = 0, high_ = 0;  // the block's samples
  // It needs the frames [first_, end_); and for the padding, [0, head_) and those from tail_ on.
  int first_, end_, head_ = 0, tail_;
};

// A task with slopes needs more registers. A loss's shared memory leaves most GPUs room for two
// blocks anyway.
template <class Task>
constexpr int kResident<Sweep<Task>> = Task::signals && Task::slopes ? 2 : 3;

}  // namespace safefft::cuda
