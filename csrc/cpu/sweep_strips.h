// Between a signal and a *strip*: the samples under a stretch of its frames, padding included.
// Frames that do not overlap lie end to end there.
#pragma once

#include <utility>
#include <vector>

#include "../formulas/sweep.h"

namespace safefft::cpu {

// The slopes of the padding. They are folded back last, since that reaches across stretches.
template <class T>
class Margins {
 public:
  explicit Margins(const Sweep<T>& job)
      : job_(job),
        count_(job.left + (job.lengths ? max<Index>(job.reach, 0) + job.hop + job.size
                                       : max<Index>(end_of(job) - job.samples, 0))),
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

template <class T>
class Strips {
 public:
  // The row at hand.
  struct Clipped {
    Index row;
    Framing framing;
    T scale;  // by which its samples are divided
  };

  const Index pitch;  // from frame to frame

  Strips(const Sweep<T>& job, Margins<T>& margins)
      : pitch(min(job.hop, job.size)),
        job_(job),
        margins_(margins),
        later_hops_((job.size - 1) / job.hop) {}

  // Fills some `hops` from the samples of signal i under frames [first, end), with zeros for all
  // others; or, as the adjoint, adds them to slope i.
  template <bool Adjoint>
  static SAFEFFT_INLINE void exchange(const Strips& self, const Clipped& clip, Index i, Index first,
                                      Index end, Index hops, T* strip) {
    for (Index hop = 0; hop < hops; ++hop)
      self.exchange_hop<Adjoint>(clip, i, first + hop, end, strip + hop * self.pitch);
  }

 private:
  // The same for the hop at which `frame` starts.
  template <bool Adjoint>
  SAFEFFT_INLINE void exchange_hop(const Clipped& clip, Index i, Index frame, Index end,
                                   T* __restrict hop) const {
    const Framing& f = clip.framing;
    bool is_used = frame >= 0 && frame < end + later_hops_;
    Index start = is_used ? f.start(frame) : 0, limit = f.start(end - 1) + f.size;
    Index count = is_used ? clamp<Index>(limit - start, 0, pitch) : 0;
    Index low = clamp<Index>(-start, 0, count), high = clamp(f.samples - start, low, count);
    Index line = Adjoint ? clip.row * job_.slopes + i : clip.row, origin = line * job_.samples;
    const T *gains = job_.gains, *signal = i ? job_.y : job_.x;
    T *segments = job_.segments, scale = clip.scale;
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
    for (Index j = count; !Adjoint && j < pitch; ++j) hop[j] = 0;

    for (Index j = low; !Adjoint && j < high; ++j) hop[j] = signal[origin + start + j];
    for (Index j = 0; !Adjoint && scale != 1 && j < count; ++j) hop[j] /= scale;
    if (gains) {
      for (Index j = low, at = f.gains_at(frame); j < high; ++j) hop[j] *= gains[at + j];
    }
    for (Index j = low; Adjoint && j < high; ++j) segments[origin + start + j] += hop[j];
  }

  const Sweep<T>& job_;
  Margins<T>& margins_;
  Index later_hops_;
};

}  // namespace safefft::cpu
