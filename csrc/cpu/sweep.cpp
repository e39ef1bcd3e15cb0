// Shares a sweep's frames out among the threads, and chooses what the lanes hold.
#include <atomic>
#include <new>
#include <type_traits>

#include "sweep_worker.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

// Calls visit(worker, row, first frame) for each stretch, with a worker from `make` on each thread.
// Neighbouring stretches add to the same slopes, so the even ones go first and the odd ones after:
// no locks, and the same result on any number of threads.
template <class Job, class Make, class Visit>
void each_stretch(const Job& job, const Stretches& plan, Index height, Make make, Visit visit) {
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

// Calls visit(lanes) with the widest vectors that this much work can fill.
template <class T, class Visit>
void with_lanes(Index work, Visit visit) {
  if constexpr (kIsSame<T, float>) {
    if (is_wide() && work > kLanes<T>) return visit(std::integral_constant<int, kWideLanes>());
  }
  visit(std::integral_constant<int, kLanes<T>>());
}

template <class T, int N, bool IsOne, class Task>
void walk(const Task& task, const Sweep<T>& job, Margins<T>& margins) {
  const Plan<T, N, IsOne> plan(job, Task::looks_around);
  const Filters<T> filters(job.filters, job.bins(), job.bands);
  auto make = [&] { return Worker<T, N, IsOne, Task>(task, job, plan, filters, margins); };
  each_stretch(job, plan, job.size / 2, make,
               [](auto& worker, Index row, Index begin) { worker.run(row, begin); });
}

template <class T, class Task>
void of_signals(const Task& task, const Sweep<T>& job) {
  constexpr bool may_be_one = kIsSame<T, float> && !Task::looks_around && !Task::conditions &&
                              !kIsSame<Task, tasks::Mels<T>>;
  const bool is_one = may_be_one && FourStep<kLanes<float>>::has(job.size) && !job.bands &&
                      (!job.spectrum.data || job.spectrum.strides[2] == 1) &&
                      (!job.grad.data || job.grad.strides[1] == 1);
  Margins<T> margins(job);
  with_lanes<T>(is_one ? job.size : job.frames, [&](auto lanes) {
    if (is_one) walk<T, lanes, may_be_one>(task, job, margins);
    else walk<T, lanes, false>(task, job, margins);
  });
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

template <class T, int N, class Task, class Job>
void walk_spectra(const Task& task, const Job& job) {
  using Own = Groups<T, N, false, Task, Job>;
  const Stretches plan(job, N, Own::context);
  const Filters<T> none(nullptr, 0, 0);
  auto make = [&] { return Own(task, job, none, job.height); };
  each_stretch(job, plan, job.height, make, [&](Own& groups, Index row, Index begin) {
    const Index end = min(begin + plan.frames, groups.begin(row).frames);
    const Index origin = row * job.height * job.frames;
    auto& frame = groups.frame;
    for (frame.first = begin - Own::context; frame.first + Own::context < end;
         frame.first += plan.step) {
      frame.count = min<Index>(N, end - frame.first);
      frame.read(job.x + origin, job.x_frame_step, job.x_bin_step, frame.x);
      frame.read(job.y + origin, job.y_frame_step, job.y_bin_step, frame.y);
      groups.run_task();
      for (Index bin = 0; job.slopes && bin < job.height; ++bin) {
        Complex<T>* out =
            reinterpret_cast<Complex<T>*>(job.segments) + origin + bin * job.x_bin_step;
        for (Index lane = frame.first < 0; lane < frame.count; ++lane) {
          Complex<T>& slope = out[(frame.first + lane) * job.x_frame_step];
          slope = slope + Complex<T>{frame.x[2 * bin][lane], frame.x[2 * bin + 1][lane]};
        }
      }
    }
    groups.end(begin, end - begin);
  });
}

template <class T, class Task, class Job>
void of_spectra(const Task& task, const Job& job) {
  with_lanes<T>(job.frames, [&](auto lanes) { walk_spectra<T, lanes>(task, job); });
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
SAFEFFT_DEFINE_SWEEP(Fbanks, of_signals<T, tasks::Fbanks<T>>)
SAFEFFT_DEFINE_SWEEP(Magnitudes, of_signals<T, tasks::Magnitudes<T>>)
SAFEFFT_DEFINE_SWEEP(Angles, of_signals<T, tasks::Angles<T>>)
SAFEFFT_DEFINE_SWEEP(Differences, of_signals<T, tasks::Differences<T>>)
SAFEFFT_DEFINE_SWEEP(Mels, of_signals<T, tasks::Mels<T>>)
SAFEFFT_DEFINE_SWEEP(Compressed, of_signals<T, tasks::Compressed<T>>)
SAFEFFT_DEFINE_SWEEP(Phases, of_signals<T, tasks::Phases<T>>)
SAFEFFT_DEFINE_SWEEP(CompressedSpectra, of_spectra<T, tasks::Compressed<T>>)
SAFEFFT_DEFINE_SWEEP(PhasesSpectra, of_spectra<T, tasks::Phases<T>>)

}  // namespace safefft::cpu
