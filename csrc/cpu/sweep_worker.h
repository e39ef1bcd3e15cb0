// One thread's way through a stretch of frames: from signals to spectra, the task, and back.
#pragma once

#include "four_step.h"
#include "lanes.h"
#include "sweep_frames.h"
#include "sweep_strips.h"

namespace safefft::cpu {

inline Index divided_up(Index a, Index b) { return (a + b - 1) / b; }

// How the frames of a row go to threads, a stretch at a time, and to a task, in groups.
struct Stretches {
  Stretches(const Framing& framing, Index group, Index context)
      : step(group - context),
        later_hops((framing.size - 1) / framing.hop),
        // A stretch must not reach the next but one, which another thread may be adding to.
        groups(min(max(kFrames / group, divided_up(later_hops + context, step)),
                   divided_up(framing.frames, step))),
        frames(groups * step) {}

  static constexpr Index kFrames = 64;
  Index step;            // the frames that a group adds
  Index later_hops;      // the later hops that a frame covers
  Index groups, frames;  // in a stretch
};

// The spectra of a group of frames, and the task's sums over a stretch.
template <class T, int N, bool IsOne, class Task, class Job>
class Groups {
 public:
  using Frame = Frames<T, N, IsOne, Job>;
  static constexpr Index context = Task::looks_around;

  Groups(const Task& task, const Job& job, const Filters<T>& filters, Index height)
      : task_(task),
        room_(Frame::kColumns * Frame::pitch(height, job.bands)),
        half_(Frame::vectors(height) + 1),
        spectra_(2 * half_),
        frame{job,       filters, height, 0, 0, 0, {}, &spectra_[0].re, &spectra_[half_].re,
              &room_[0], nullptr, totals_} {}

  // Returns the clip's framing.
  Framing begin(Index row) {
    const Job& job = frame.job;
    const T* peaks = job.peaks + (Task::is_loss ? 2 * row * job.chunks : 0);
    if (Task::is_loss) frame.clip = job.clip_of(row, peaks[0], peaks[job.chunks]);
    frame.row = row;
    std::fill_n(totals_, kTerms, Reals<T, N>{});
    return job.framing_of(row);
  }

  void run_task() { run_lanes<N, Frame::template run<Task>>(task_, frame); }

  // A stretch has at least as many frames as a run, so each has one of its own for its sums.
  void end(Index begin, Index count) const {
    const Job& job = frame.job;
    T sums[kTerms] = {};
    for (int i = 0; i < kTerms * N; ++i) sums[i / N] += totals_[i / N][i % N];
    if (Task::is_loss)
      job.write_sums(frame.row, begin / job.run, sums, max<Index>(count, 0), frame.clip);
  }

 private:
  Task task_;
  std::vector<Reals<T, N>> room_;
  Index half_;
  std::vector<Complexes<T, N>> spectra_;
  Reals<T, N> totals_[kTerms];

 public:
  Frame frame;
};

// What the threads share. A vector of frames takes its samples from a strip that is transposed
// once: there each hop is a column, so that the next frame's sample is in the next lane.
template <class T, int N, bool IsOne>
struct Plan : Stretches {
  Plan(const Sweep<T>& job, Index context)
      : Stretches(job, IsOne ? 1 : N, context),
        hops(context + frames + later_hops),
        columns((divided_up(hops, N) | 1) * N),
        transform(IsOne ? nullptr : transform_of<T, N>(job.size)),
        window_(divided_up(job.size, N)),
        places(IsOne ? 0 : job.size) {
    const Index pitch = min(job.hop, job.size);
    for (Index j = 0, offset = 0, hop = 0; j < job.size; ++j) {
      // The transforms double, and `FourStep` takes the even samples first.
      window()[IsOne ? j / 2 + j % 2 * (job.size / 2) : j] = job.window[j] * (job.scale / 2);
      if (!IsOne) places[j] = {offset * columns + hop, 2 * transform->places()[j / 2] + j % 2};
      if (++offset == pitch) offset = 0, ++hop;
    }
  }

  T* window() const { return const_cast<T*>(window_[0].lanes); }

  Index hops, columns;  // of a strip, and of its transpose
  std::shared_ptr<const RealTransform<T, N>> transform;
  std::vector<Reals<T, N>> window_;
  struct Place {
    Index in_strip, in_points;
  };
  std::vector<Place> places;  // of each sample
};

// Puts a windowed frame into each lane of the points; or, as the adjoint, adds them to the strip.
// Meanwhile it fetches the spectra that are needed `soon`, a line for each sample.
template <class T, int N, bool Adjoint>
SAFEFFT_INLINE void exchange_frames(const Plan<T, N, false>& plan, T* strip, Reals<T, N>* points,
                                    Soon soon) {
  const T* window = plan.window();
  for (auto [in_strip, in_points] : plan.places) {
    T *samples = strip + in_strip, *point = points[in_points].lanes, weight = *window++;
    soon.fetch<false>(N * sizeof(T));
    SAFEFFT_EACH_LANE(lane) {  // hot
      if constexpr (Adjoint) samples[lane] = fma(point[lane], weight, samples[lane]);
      else point[lane] = samples[lane] * weight;
    }
  }
}

// The same for frames that are conditioned.
template <class T, int N, bool Adjoint>
SAFEFFT_INLINE void exchange_conditioned(tasks::Fbanks<T> task, const Plan<T, N, false>& plan,
                                         T* strip, Reals<T, N>* points) {
  auto samples = [&](Index j) SAFEFFT_LAMBDA { return strip + plan.places[j].in_strip; };
  auto point = [&](Index j) SAFEFFT_LAMBDA { return points[plan.places[j].in_points].lanes; };
  const T* window = plan.window();
  Reals<T, N> sum{}, mean, neighbour{};
  for (Index j = 0; j < task.length; ++j) {
    T *own = Adjoint ? point(j) : samples(j), weight = window[j];
    Reals<T, N> term;  // in one loop with the sum, GCC leaves some of them scalar
    SAFEFFT_EACH_LANE(lane) term[lane] = Adjoint ? own[lane] *= weight : own[lane];  // hot
    SAFEFFT_EACH_LANE(lane) sum[lane] += term[lane];  // hot
  }
  SAFEFFT_EACH_LANE(lane) mean[lane] = task.mean(sum[lane]);
  if (!Adjoint) std::copy_n(samples(0), N, neighbour.lanes);
  for (Index step = 0; step < task.length; ++step) {
    const Index j = Adjoint ? task.length - 1 - step : step;
    T *x = samples(j), *z = point(j), weight = window[j];
    SAFEFFT_EACH_LANE(lane) {  // hot
      T own = Adjoint ? z[lane] : x[lane];
      if constexpr (Adjoint) x[lane] += task.slope(j, own, neighbour[lane], mean[lane]);
      else z[lane] = task.conditioned(own, neighbour[lane], mean[lane]) * weight;
      neighbour[lane] = own;
    }
  }
  for (Index j = task.length; !Adjoint && j < Index(plan.places.size()); ++j)
    std::fill_n(point(j), N, 0);
}

template <class T, int N, bool IsOne, class Task>
class Worker {
  using Vectors = std::vector<Reals<T, N>>;
  using Frame = Frames<T, N, IsOne, Sweep<T>>;
  static constexpr Index context = Task::looks_around;

 public:
  Worker(const Task& task, const Sweep<T>& job, const Plan<T, N, IsOne>& plan,
         const Filters<T>& filters, Margins<T>& margins)
      : task_(task),
        job_(job),
        plan_(plan),
        strips_(job, margins),
        groups_(task, job, filters, job.bins()),
        plain_(IsOne ? 0 : divided_up(plan.hops * strips_.pitch, N)),
        signals_{strip(Task::signals > 0), strip(Task::signals > 1)},
        slopes_{strip(job.slopes > 0), strip(job.slopes > 1)} {}

  void run(Index row, Index begin) {
    const Framing framing = groups_.begin(row);
    const Index end = clamp(framing.frames, begin, begin + plan_.frames);
    clip_ = {row, framing, groups_.frame.clip.scale};
    // One frame needs no strip, unless it reaches into the padding or its samples are scaled.
    Index low = end, high = end;
    if (IsOne && !job_.gains && clip_.scale == 1) {
      low = clamp(divided_up(framing.left, job_.hop), begin, end);
      high = clamp((framing.samples + framing.left - job_.size + job_.hop) / job_.hop, low, end);
    }
    by_strips(begin, low);
    for (Index frame = low, samples = job_.samples; frame < high; ++frame) {
      auto at = [&](const T* data, Index line) {
        return data ? const_cast<T*>(data) + line * samples + job_.start(frame) : nullptr;
      };
      const Index line = row * job_.slopes;
      run_group(frame, {at(job_.x, row), at(job_.y, row)},
                {at(job_.segments, line), at(job_.segments, line + (job_.slopes > 1))});
    }
    by_strips(high, end);
    groups_.end(begin, end - begin);
    clear(end, min(begin + plan_.frames, job_.frames));
  }

 private:
  Vectors strip(bool is_used) const {
    return Vectors(is_used * divided_up((IsOne ? plan_.hops : plan_.columns) * strips_.pitch, N));
  }

  void by_strips(Index begin, Index end) {
    if (begin == end) return;
    for (Index i = 0; i < Task::signals; ++i) exchange_strip<false>(i, begin, end - begin);
    const Index used = divided_up((end - begin + plan_.later_hops) * strips_.pitch, N);
    for (Index i = 0; i < job_.slopes; ++i)
      std::fill_n(slopes_[i].data(), IsOne ? used : slopes_[i].size(), Reals<T, N>{});
    for (Index offset = 0; offset < end - begin; offset += plan_.step) {
      auto at = [&](Vectors& strip) {
        return strip.empty() ? nullptr : strip[0].lanes + offset * (IsOne ? strips_.pitch : 1);
      };
      run_group(begin - context + offset, {at(signals_[0]), at(signals_[1])},
                {at(slopes_[0]), at(slopes_[1])});
    }
    for (Index i = 0; i < job_.slopes; ++i) exchange_strip<true>(i, begin, end - begin);
  }

  template <bool Adjoint>
  void exchange_strip(Index i, Index begin, Index count) {
    const Index pitch = strips_.pitch, groups = divided_up(count, plan_.step);
    const Index hops = context + groups * plan_.step + plan_.later_hops;
    T *own = (Adjoint ? slopes_ : signals_)[i][0].lanes, *plain = IsOne ? own : plain_[0].lanes;
    auto transpose = [&] {
      if constexpr (!IsOne)
        run_lanes<N, exchange_lines<T, N, Adjoint>>(plain, pitch, hops, pitch, own, plan_.columns);
    };
    if (Adjoint) transpose();
    run_lanes<N, Strips<T>::template exchange<Adjoint>>(strips_, clip_, i, begin - context,
                                                        begin + count, hops, plain);
    if (!Adjoint) transpose();
  }

  // The results of the frames that are past the clip's end.
  void clear(Index begin, Index end) const {
    const Index first = clip_.row * job_.frames + begin, count = max<Index>(end - begin, 0);
    const Index bins = job_.bins(), height = job_.bands ? job_.bands : bins;
    if (count && job_.analysed)
      std::fill_n(job_.analysed + first * bins, count * bins, Complex<T>{});
    if (count && job_.output) std::fill_n(job_.output + first * height, count * height, 0);
  }

  void run_group(Index first, T* const (&samples)[2], T* const (&slopes)[2]) {
    Frame& frame = groups_.frame;
    frame.first = first, frame.count = min<Index>(IsOne ? 1 : N, clip_.framing.frames - first);
    if (!IsOne) fetch_samples();
    for (Index i = 0; i < Task::signals; ++i) transform<false>(samples[i], i ? frame.y : frame.x);
    groups_.run_task();
    for (Index i = 0; i < job_.slopes; ++i) transform<true>(slopes[i], i ? frame.y : frame.x);
  }

  // From a group's first sample to its spectra; or the adjoint.
  template <bool Adjoint>
  void transform(T* samples, Reals<T, N>* spectra) {
    const Frame& frame = groups_.frame;
    if constexpr (IsOne) {
      T *re = spectra->lanes, *im = spectra[frame.gap()].lanes;
      const Soon spectrum = Adjoint == !Task::signals ? soon() : Soon{};
      Soon(samples, job_.size, strips_.pitch).fetch<true>();  // what the next frame adds
      if (Adjoint) FourStep<N>::adjoint(job_.size, re, im, plan_.window(), samples, spectrum);
      else FourStep<N>::forward(job_.size, samples, plan_.window(), re, im, spectrum);
    } else {
      auto* points = reinterpret_cast<Complexes<T, N>*>(spectra);
      if (Adjoint) plan_.transform->adjoint(points);
      if constexpr (Task::conditions)
        run_lanes<N, exchange_conditioned<T, N, Adjoint>>(task_, plan_, samples, spectra);
      else run_lanes<N, exchange_frames<T, N, Adjoint>>(plan_, samples, spectra, soon());
      if (!Adjoint) plan_.transform->forward(points);
    }
  }

  // What this group writes, or what the next reads if its bins lie side by side.
  Soon soon() const {
    const Index row = clip_.row, first = groups_.frame.first, next = first + plan_.step;
    const Index height = job_.bands ? job_.bands : job_.bins(), count = plan_.step * height;
    const Index own = (row * job_.frames + first) * height;
    const Index *z = job_.spectrum.strides, *g = job_.grad.strides;
    if (job_.analysed) return {job_.analysed, own, count};
    if (job_.output) return {job_.output, own, count};
    if (job_.grad.data && g[1] == 1) return {job_.grad.data, row * g[0] + next * g[2], count};
    if (job_.spectrum.data && z[2] == 1)
      return {job_.spectrum.data, row * z[0] + next * z[1], count};
    return {};
  }

  // Those that this group will need in the next stretch, which skips one if there are slopes.
  void fetch_samples() const {
    const Index ahead = groups_.frame.first + plan_.frames * (job_.slopes ? 2 : 1);
    const Index first = clip_.row * job_.samples + job_.start(ahead);
    for (const T* signal : {job_.x, job_.y})
      if (signal) Soon(signal, first, plan_.step * strips_.pitch).fetch<false>();
  }

  const Task& task_;
  const Sweep<T>& job_;
  const Plan<T, N, IsOne>& plan_;
  const Strips<T> strips_;
  Groups<T, N, IsOne, Task, Sweep<T>> groups_;
  typename Strips<T>::Clipped clip_;
  Vectors plain_, signals_[2], slopes_[2];
};

}  // namespace safefft::cpu
