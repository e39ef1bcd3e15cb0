// Walks a sweep's frames: in stretches for the threads, and in groups for the lanes.
#include <atomic>
#include <memory>
#include <new>
#include <utility>

#include "sweep_frames.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

constexpr Index kGroups = 8;  // in a stretch, at least

Index divided_up(Index a, Index b) { return (a + b - 1) / b; }

// How the frames of a row go to threads, a stretch at a time, and to the lanes, in groups.
template <class T>
struct Stretches {
  Stretches(const Framing& framing, Index context)
      : step(kLanes<T> - context),
        later_hops((framing.size - 1) / framing.hop),
        // A stretch must not reach the next but one, which another thread may be adding to.
        groups(min(max(kGroups, divided_up(later_hops + context, step)),
                   divided_up(framing.frames, step))),
        frames(groups * step) {}

  Index step;            // the frames that a group adds
  Index later_hops;      // the later hops that a frame covers
  Index groups, frames;  // in a stretch
};

// The samples under a stretch of frames are held as a strip, padding included. Frames that do not
// overlap lie end to end there.
template <class T>
struct Plan : Stretches<T> {
  Plan(const Sweep<T>& job, Index context)
      : Stretches<T>(job, context),
        owned(transform_of<T>(job.size)),
        transform(*owned),
        pitch(min(job.hop, job.size)),
        hops(context + this->frames + this->later_hops),
        window(job.size) {
    for (Index j = 0; j < job.size; ++j)
      window[j] = job.window[j] * (job.scale / 2);  // the transform doubles
  }

  std::shared_ptr<const RealTransform<T>> owned;
  const RealTransform<T>& transform;
  Index pitch, hops;  // of a strip
  std::vector<T> window;
};

// Framing fetches a line from `soon` for each pair of samples: in all, as much as a group's
// spectra take. So those arrive while there is arithmetic to do.
SAFEFFT_INLINE void fetch(std::uintptr_t soon, Index pair) {
  if (soon) __builtin_prefetch(reinterpret_cast<const void*>(soon + 64 * pair), 0, 2);
}

// Puts a windowed frame into each lane of the points; or, as the adjoint, adds them to the strip.
template <class T, bool Adjoint>
SAFEFFT_INLINE void exchange_frames(const Plan<T>& plan, T* strip, Complexes<T>* points,
                                    std::uintptr_t soon) {
  const Index size = plan.window.size(), pitch = plan.pitch, *places = plan.transform.places();
  const T* window = plan.window.data();
  auto sample = [=](Index j, int i) SAFEFFT_LAMBDA -> Reals<T>& {
    Complexes<T>& point = points[places[j / 2 + i / 2]];
    return i % 2 ? point.im : point.re;
  };
  Index j = 0;
  for (; j + kLanes<T> <= size; j += kLanes<T>) {
    Square<T> square;
    typename Square<T>::Row factors, sum;
    square.load(factors, window + j);
    SAFEFFT_UNROLLED for (int i = 0; i < square.n; ++i) {
      square.load(square.rows[i], Adjoint ? sample(j, i).lanes : strip + i * pitch + j);
      if (!Adjoint) square.rows[i] *= factors;
      if (i % 2) fetch(soon, j / 2 + i / 2);
    }
    square.transpose();
    SAFEFFT_UNROLLED for (int i = 0; i < square.n; ++i) {
      if constexpr (Adjoint) {
        square.load(sum, strip + i * pitch + j);
        square.store(sum += square.rows[i] * factors, strip + i * pitch + j);
      } else {
        square.store(square.rows[i], sample(j, i).lanes);
      }
    }
  }
  for (; j < size; ++j) {
    for (int lane = 0; lane < kLanes<T>; ++lane) {
      T &part = sample(j, j % 2)[lane], &x = strip[lane * pitch + j];
      Adjoint ? x += part * window[j] : part = x * window[j];
    }
  }
}

// The slopes of the padding. They are folded back last, since that reaches across stretches.
template <class T>
class Margins {
 public:
  explicit Margins(const Sweep<T>& job)
      : job_(job),
        count_(job.left + max(end_of(job) - job.samples, job.lengths ? job.left : 0)),
        values_(job.rows * job.slopes * count_) {}

  // Of segment i, which is one row's one slope.
  T& at(Index i, const Framing& framing, Index position) {
    return values_[i * count_ + job_.left + (position < 0 ? position : position - framing.samples)];
  }

  void fold(Index i) {
    const Framing f = job_.framing_of(i / job_.slopes);
    for (auto [low, high] : {std::pair(-f.left, Index(0)), std::pair(f.samples, end_of(f))}) {
      for (Index position = low; position < high && f.frames; ++position) {
        if (Index index = f.source(position); index >= 0)
          job_.segments[i * job_.samples + index] += at(i, f, position);
      }
    }
  }

 private:
  static Index end_of(const Framing& f) { return f.start(f.frames - 1) + f.size; }

  const Sweep<T>& job_;
  Index count_;
  std::vector<T> values_;
};

// One thread's spectra, and the task's run over the groups of a stretch.
template <class T, class Task, class Job>
class Groups {
 public:
  using Frame = LanesFrame<T, Job>;
  static constexpr Index context = Task::looks_around;

  Groups(const Task& task, const Job& job, const Filters<T>& filters, Index height)
      : task_(task),
        room_(Frame::kColumns * Frame::pitch(height, job.bands)),
        spectra_((height + 1) * 2),
        frame{job,       filters, height, 0, 0, 0, {}, &spectra_[0], &spectra_[height + 1],
              &room_[0], nullptr, terms_} {}

  // Returns the clip's framing.
  Framing begin(Index row) {
    const Job& job = frame.job;
    const T* peaks = job.peaks + (Task::is_loss ? 2 * row * job.chunks : 0);
    if (Task::is_loss) frame.clip = job.clip_of(row, peaks[0], peaks[job.chunks]);
    frame.row = row;
    std::fill_n(totals_, kTerms, 0);
    return job.framing_of(row);
  }

  // After this the spectra are the slopes.
  void run_task() {
    std::fill_n(terms_, kTerms, Reals<T>{});
    run_vectorised<Frame::template run<Task>>(task_, frame);
    for (Index k = 0; Task::is_loss && k < kTerms; ++k) {
      for (Index lane = context; lane < frame.count; ++lane)
        totals_[k] += terms_[k][lane] * (k == kDistance ? frame.job.weight : 1);
    }
    for (Index lane = frame.count; frame.job.slopes && lane < kLanes<T>; ++lane)
      for (Complexes<T>& bin : spectra_) bin.set(lane, {0, 0});
  }

  // A stretch has at least as many frames as a run, so each has one of its own for its sums.
  void end(Index begin, Index count) const {
    const Job& job = frame.job;
    if (Task::is_loss)
      job.write_sums(frame.row, begin / job.run, totals_, max<Index>(count, 0), frame.clip);
  }

 private:
  Task task_;
  std::vector<Reals<T>> room_;
  std::vector<Complexes<T>> spectra_;
  Reals<T> terms_[kTerms];
  T totals_[kTerms];

 public:
  Frame frame;
};

// One thread's way from signals to spectra and back.
template <class T, class Task>
class Worker {
  static constexpr Index context = Task::looks_around;

 public:
  Worker(const Task& task, const Sweep<T>& job, const Plan<T>& plan, const Filters<T>& filters,
         Margins<T>& margins)
      : job_(job),
        plan_(plan),
        margins_(margins),
        groups_(task, job, filters, job.bins()),
        height_(job.output || job.grad.data ? job.bands ? job.bands : job.bins() : 0),
        signals_{strip(Task::signals > 0), strip(Task::signals > 1)},
        slopes_{strip(job.slopes > 0), strip(job.slopes > 1)},
        staged_(plan.groups * (height_ + 1)) {}

  void run(Index row, Index begin) {
    framing_ = groups_.begin(row);
    Index count = min(plan_.frames, framing_.frames - begin);
    Index first = begin - context, end = begin + count;
    for (Index i = 0; count > 0 && i < Task::signals; ++i)
      run_vectorised<exchange<false>>(*this, i, row, first, end);
    if (job_.grad.data) run_vectorised<exchange_columns<false>>(*this, row, begin, count);
    for (auto& strip : slopes_) std::fill(strip.begin(), strip.end(), 0);
    for (Index group = 0; group * plan_.step < count; ++group) run_group(row, first, group);
    if (job_.output) run_vectorised<exchange_columns<true>>(*this, row, begin, count);
    for (Index i = 0; count > 0 && i < job_.slopes; ++i)
      run_vectorised<exchange<true>>(*this, i, row, first, end);
    groups_.end(begin, count);
  }

 private:
  std::vector<T> strip(bool is_used) const {
    return std::vector<T>(is_used * plan_.hops * plan_.pitch);
  }

  // Fills strip i from the samples under frames [first, end), with zeros for all others; or, as the
  // adjoint, adds it to their slopes.
  template <bool Adjoint>
  static SAFEFFT_INLINE void exchange(Worker& self, Index i, Index row, Index first, Index end) {
    const Plan<T>& plan = self.plan_;
    T* strip = (Adjoint ? self.slopes_ : self.signals_)[i].data();
    Index hops = context + divided_up(end - first - context, plan.step) * plan.step;
    for (Index hop = 0; hop < hops + plan.later_hops; ++hop)
      self.exchange_hop<Adjoint>(i, row, first + hop, end, strip + hop * plan.pitch);
  }

  // The same for the hop at which `frame` starts.
  template <bool Adjoint>
  SAFEFFT_INLINE void exchange_hop(Index i, Index row, Index frame, Index end, T* __restrict hop) {
    const Framing& f = framing_;
    bool is_used = frame >= 0 && frame < end + plan_.later_hops;
    Index start = is_used ? f.start(frame) : 0, limit = f.start(end - 1) + f.size;
    Index count = is_used ? clamp<Index>(limit - start, 0, plan_.pitch) : 0;
    Index low = clamp<Index>(-start, 0, count), high = clamp(f.samples - start, low, count);
    Index line = Adjoint ? row * job_.slopes + i : row, origin = line * job_.samples;
    const T *gains = job_.gains, *signal = i ? job_.y : job_.x;
    T *segments = job_.segments, scale = groups_.frame.clip.scale;
    auto padding = [&](Index j) SAFEFFT_LAMBDA {
      if constexpr (Adjoint) {
        margins_.at(line, f, start + j) += hop[j];
      } else {
        Index index = f.source(start + j);
        hop[j] = index < 0 ? 0 : signal[origin + index];
      }
    };
    for (Index j = 0; j < low; ++j) padding(j);
    for (Index j = high; j < count; ++j) padding(j);
    for (Index j = count; !Adjoint && j < plan_.pitch; ++j) hop[j] = 0;

    for (Index j = low; !Adjoint && j < high; ++j) hop[j] = signal[origin + start + j];
    for (Index j = 0; !Adjoint && scale != 1 && j < count; ++j) hop[j] /= scale;
    if (gains) {
      for (Index j = low, at = f.gains_at(frame); j < high; ++j) hop[j] *= gains[at + j];
    }
    for (Index j = low; Adjoint && j < high; ++j) segments[origin + start + j] += hop[j];
  }

  // Fills each group's column with its frames' `grad`; or `Writes` their `output`. Memory has the
  // frames side by side, so a whole stretch is moved at once.
  template <bool Writes>
  static SAFEFFT_INLINE void exchange_columns(Worker& self, Index row, Index begin, Index count) {
    constexpr Index step = kLanes<T>;
    const Sweep<T>& job = self.job_;
    const Index height = self.height_, stride = Writes ? 1 : job.grad.strides[2];
    Reals<T>* columns = self.staged_.data();
    for (Index i = 0; i < height; ++i) {
      T* line = Writes ? job.output + (row * height + i) * job.frames + begin
                       : const_cast<T*>(&job.grad(row, i, begin));
      auto later = std::uintptr_t(line) + 4 * job.frames * sizeof(T);  // too far to be foreseen
      for (Index at = 0; at < count; at += 64 / sizeof(T))
        __builtin_prefetch(reinterpret_cast<void*>(later + at * sizeof(T)));
      for (Index at = 0, group = 0; at < count; at += step, ++group) {
        Reals<T>& cell = columns[group * (height + 1) + i];
        T* to = Writes ? line + at : cell.lanes;
        const T* from = Writes ? cell.lanes : line + at * stride;
        if (at + step <= count && stride == 1) {
          SAFEFFT_LIBM(memcpy)(to, from, sizeof(T[step]));
        } else {
          if (!Writes) cell = {};
          for (Index k = 0; k < step; ++k)  // of a known length, so that it needs no call
            if (at + k < count) to[k] = from[k * stride];
        }
      }
    }
  }

  void run_group(Index row, Index strip_first, Index group) {
    auto& frame = groups_.frame;
    Index first = strip_first + group * plan_.step, offset = group * plan_.step * plan_.pitch;
    frame.first = first, frame.count = min<Index>(kLanes<T>, framing_.frames - first);
    frame.staged = &staged_[group * (height_ + 1)];
    std::uintptr_t soon = 0;  // the spectra that this group writes, or that the next reads
    if (job_.analysed) {
      soon = std::uintptr_t(job_.analysed + (row * job_.frames + first) * job_.bins());
    } else if (const Index* strides = job_.spectrum.strides; strides[2] == 1) {
      Index at = row * strides[0] + (first + kLanes<T>)*strides[1];
      soon = std::uintptr_t(job_.spectrum.data) + at * sizeof(Complex<T>);
    }
    for (Index i = 0; i < Task::signals; ++i) {
      Complexes<T>* spectra = i ? frame.y : frame.x;
      run_vectorised<exchange_frames<T, false>>(plan_, signals_[i].data() + offset, spectra, soon);
      plan_.transform.forward(spectra);
    }
    groups_.run_task();
    for (Index i = 0; i < job_.slopes; ++i) {
      Complexes<T>* spectra = i ? frame.y : frame.x;
      plan_.transform.adjoint(spectra);
      run_vectorised<exchange_frames<T, true>>(plan_, slopes_[i].data() + offset, spectra, soon);
    }
  }

  const Sweep<T>& job_;
  const Plan<T>& plan_;
  Margins<T>& margins_;
  Groups<T, Task, Sweep<T>> groups_;
  Framing framing_;  // of the clip at hand
  Index height_;     // of a staged column
  std::vector<T> signals_[2], slopes_[2];
  std::vector<Reals<T>> staged_;
};

// Calls visit(worker, row, first frame) for each stretch, with a worker from `make` on each thread.
// Neighbouring stretches add to the same slopes, so the even ones go first and the odd ones after:
// no locks, and the same result on any number of threads.
template <class T, class Job, class Make, class Visit>
void each_stretch(const Job& job, const Stretches<T>& plan, Index height, Make make, Visit visit) {
  std::atomic<bool> exhausted = false;
  for (Index turns = job.slopes ? 2 : 1, turn = 0; turn < turns; ++turn) {
    Index each = divided_up(divided_up(job.frames, plan.frames) - turn, turns);  // in a row
    if (each == 0) break;
    parallel_for(job.rows * each, plan.frames * height, [&](Index begin, Index end) {
      try {
        auto worker = make();
        for (Index i = begin; i < end; ++i)
          visit(worker, i / each, (i % each * turns + turn) * plan.frames);
      } catch (const std::bad_alloc&) {
        exhausted = true;
      }
    });
  }
  if (exhausted) throw std::bad_alloc();
}

template <class T, class Task>
void of_signals(const Task& task, const Sweep<T>& job) {
  const Plan<T> plan(job, Task::looks_around);
  const Filters<T> filters(job.filters, job.bins(), job.bands);
  Margins<T> margins(job);
  each_stretch(
      job, plan, job.size / 2, [&] { return Worker<T, Task>(task, job, plan, filters, margins); },
      [](auto& worker, Index row, Index begin) { worker.run(row, begin); });
  parallel_for(job.rows * job.slopes, 4 * job.size, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) margins.fold(i);
  });
}

template <class T, template <class, int> class Task>
void by_power(const tasks::PowerOptions<T>& options, const Sweep<T>& job) {
  if (options.p == 2) of_signals<T>(Task<T, 2>{options, {}}, job);
  else if (options.p == 1) of_signals<T>(Task<T, 1>{options, {}}, job);
  else of_signals<T>(Task<T, 0>{options, {}}, job);
}

template <class T, class Task, class Job>
void of_spectra(const Task& task, const Job& job) {
  using Own = Groups<T, Task, Job>;
  const Stretches<T> plan(job, Own::context);
  const Filters<T> none(nullptr, 0, 0);
  auto make = [&] { return Own(task, job, none, job.height); };
  each_stretch(job, plan, job.height, make, [&](Own& groups, Index row, Index begin) {
    const Index end = min(begin + plan.frames, groups.begin(row).frames);
    const Index origin = row * job.height * job.frames;
    auto& frame = groups.frame;
    for (frame.first = begin - Own::context; frame.first + Own::context < end;
         frame.first += plan.step) {
      frame.count = min<Index>(kLanes<T>, end - frame.first);
      frame.read(job.x + origin, job.x_frame_step, job.x_bin_step, frame.x);
      frame.read(job.y + origin, job.y_frame_step, job.y_bin_step, frame.y);
      groups.run_task();
      for (Index bin = 0; job.slopes && bin < job.height; ++bin) {
        Complex<T>* out =
            reinterpret_cast<Complex<T>*>(job.segments) + origin + bin * job.x_bin_step;
        for (Index lane = frame.first < 0; lane < frame.count; ++lane) {
          Complex<T>& slope = out[(frame.first + lane) * job.x_frame_step];
          slope = slope + frame.x[bin][lane];
        }
      }
    }
    groups.end(begin, end - begin);
  });
}

}  // namespace

#define SAFEFFT_DEFINE_SWEEP(Name, ...)    \
  template <class T>                       \
  void sweep(const Name<T>& job) {         \
    __VA_ARGS__(job, job);                 \
  }                                        \
  template void sweep(const Name<float>&); \
  template void sweep(const Name<double>&);

SAFEFFT_DEFINE_SWEEP(Analysis, of_signals<T, tasks::Analysis<T>>)
SAFEFFT_DEFINE_SWEEP(Synthesis, of_signals<T, tasks::Synthesis<T>>)
SAFEFFT_DEFINE_SWEEP(Powers, by_power<T, tasks::Powers>)
SAFEFFT_DEFINE_SWEEP(PowersBackward, by_power<T, tasks::PowersBackward>)
SAFEFFT_DEFINE_SWEEP(Magnitudes, of_signals<T, tasks::Magnitudes<T>>)
SAFEFFT_DEFINE_SWEEP(Angles, of_signals<T, tasks::Angles<T>>)
SAFEFFT_DEFINE_SWEEP(Differences, of_signals<T, tasks::Differences<T>>)
SAFEFFT_DEFINE_SWEEP(Mels, of_signals<T, tasks::Mels<T>>)
SAFEFFT_DEFINE_SWEEP(Compressed, of_signals<T, tasks::Compressed<T>>)
SAFEFFT_DEFINE_SWEEP(Phases, of_signals<T, tasks::Phases<T>>)
SAFEFFT_DEFINE_SWEEP(CompressedSpectra, of_spectra<T, tasks::Compressed<T>>)
SAFEFFT_DEFINE_SWEEP(PhasesSpectra, of_spectra<T, tasks::Phases<T>>)

}  // namespace safefft::cpu
