// Lays out a pointwise op's results as torch would, and walks its operands in that order.
// safefft/_pointwise/formula.py declares the same layout to the compiler.
#pragma once

#include <algorithm>
#include <cstdint>

#include "../formulas/walk.h"
#include "tensors.h"

namespace safefft::cpu {

class Layout {
 public:
  Index rank = 0, count = 1;
  Index shape[kMaxDims], strides[kMaxDims];  // of the results

  // Returns whether the inputs broadcast. The results follow `inputs[like]`, then those after it.
  bool arrange(const View* inputs, int total, int like) {
    for (int i = 0; i < total; ++i) rank = max(rank, inputs[i].rank);
    std::fill_n(shape, rank, 1);
    bool are_alike = true;
    for (int i = 0; i < total; ++i) {
      const View& x = inputs[i];
      for (Index d = 0, at = rank - x.rank; d < x.rank; ++d, ++at) {
        if (x.shape[d] != 1 && shape[at] != 1 && x.shape[d] != shape[at]) return false;
        if (x.shape[d] != 1) shape[at] = x.shape[d];
      }
      are_alike &= x.rank == rank && std::equal(x.shape, x.shape + rank, inputs[like].shape);
    }
    const View& first = inputs[like];
    are_alike &= !std::count(first.strides, first.strides + first.rank, 0);
    sort_dimensions(inputs, total, like, are_alike ? 1 : total);

    for (Index k = 0; k < rank; ++k) {
      Index d = order_[k];
      strides[d] = count;
      if (__builtin_mul_overflow(count, shape[d], &count)) return false;
    }
    // The strides of a dense tensor are kept whole: at a size of 1 they tell its memory format.
    for (Index d = 0; are_alike && d < rank; ++d)
      are_alike = shape[d] == 1 || strides[d] == first.strides[d];
    if (are_alike) std::copy_n(first.strides, rank, strides);
    return true;
  }

  // Dimensions from the fastest to the slowest, merged where every operand allows it.
  Elements walk(const View* operands, int total) {
    Index dims = 0;
    for (Index k = 0; k < rank; ++k) {
      Index d = order_[k];
      if (shape[d] == 1) continue;
      bool joins = dims > 0;
      for (int i = 0; i < total; ++i) {
        steps_[i][dims] = stride_in(operands[i], d);
        joins = joins && steps_[i][dims] == steps_[i][dims - 1] * sizes_[dims - 1];
      }
      if (joins) sizes_[dims - 1] *= shape[d];
      else sizes_[dims++] = shape[d];
    }
    Elements elements{max<Index>(dims, 1), sizes_, {}};
    for (int i = 0; i < total; ++i) {
      if (dims == 0) sizes_[0] = 1, steps_[i][0] = 0;
      elements.operands[i] = {operands[i].data, operands[i].dtype, steps_[i]};
    }
    return elements;
  }

 private:
  // Of x, once broadcast, along the results' dimension d.
  Index stride_in(const View& x, Index d) const {
    Index own = d - (rank - x.rank);
    return own < 0 || x.shape[own] != shape[d] ? 0 : x.strides[own];
  }

  // torch's insertion sort. The first operand with a stride in two dimensions orders them.
  void sort_dimensions(const View* inputs, int total, int like, int voters) {
    auto compare = [&](Index a, Index b) {
      for (int i = 0; i < voters; ++i) {
        const View& x = inputs[(like + i) % total];
        Index first = stride_in(x, a), second = stride_in(x, b);
        if (first && second && (first != second || shape[a] > shape[b]))
          return first >= second ? 1 : -1;
      }
      return 0;
    };
    for (Index k = 0; k < rank; ++k) order_[k] = rank - 1 - k;
    for (Index next = 1; next < rank; ++next) {
      for (Index i = next, j = next - 1; j >= 0; --j) {
        int comparison = compare(order_[j], order_[i]);
        if (comparison < 0) break;
        if (comparison > 0) std::swap(order_[i], order_[j]), i = j;
      }
    }
  }

  Index order_[kMaxDims];  // the results' dimensions, from the fastest
  Index sizes_[kMaxDims], steps_[kMaxOperands][kMaxDims];
};

// The same walk as a GPU kernel's parameter.
struct GpuLaunch {
  cuda::Walk<kMaxOperands> walk{};
  Index blocks, bytes;

  // An operand that `is_number` points to a double, which goes among the parameters.
  GpuLaunch(const Elements& elements, Index count, int total, const bool* is_number) {
    Index widest = 1;
    for (int i = 0; i < total; ++i)
      if (!is_number[i]) widest = max(widest, kItemSizes[elements.operands[i].dtype]);
    Index width = cuda::kPackBytes / widest;  // elements in a pack

    walk.count = count, walk.dims = elements.dims, walk.packed = elements.dims == 1;
    std::copy_n(elements.sizes, elements.dims, walk.sizes);
    for (int i = 0; i < total; ++i) {
      const Operand& from = elements.operands[i];
      if (is_number[i]) walk.operands[i].number = *static_cast<double*>(from.data);
      else walk.operands[i].data = from.data;
      std::copy_n(from.strides, elements.dims, walk.operands[i].strides);
      bool is_aligned = std::uintptr_t(from.data) % (kItemSizes[from.dtype] * width) == 0;
      walk.packed &= from.strides[0] == 0 || (from.strides[0] == 1 && is_aligned);
    }
    blocks = (count - 1) / (cuda::kThreads * cuda::kPacks * width) + 1;
    bytes = sizeof walk - (kMaxOperands - total) * sizeof(cuda::Operand);
  }
};

}  // namespace safefft::cpu
