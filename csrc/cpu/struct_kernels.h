// The kernels that take one struct, which a `KernelCall` in Python has packed and checked.
#pragma once

#include <cstring>

#include "chop.h"
#include "cosine.h"
#include "kernels.h"
#include "norms.h"
#include "stream.h"
#include "sweep.h"

namespace safefft::cpu {

struct StructKernel {
  std::string_view name;
  size_t size;  // of the struct, in either precision
  void (*in_float)(const char* packed);
  void (*in_double)(const char* packed);
};

template <class Struct, void (*Kernel)(const Struct&)>
void unpack(const char* packed) {
  Struct parameters;
  std::memcpy(static_cast<void*>(&parameters), packed, sizeof parameters);
  Kernel(parameters);
}

#define SAFEFFT_STRUCT_KERNEL(name, Struct, function) \
  {name, sizeof(Struct<float>), unpack<Struct<float>, function>, unpack<Struct<double>, function>}

inline const StructKernel kStructKernels[] = {
    SAFEFFT_STRUCT_KERNEL("Frame", FrameBlock, frame),
    SAFEFFT_STRUCT_KERNEL("OverlapAdd", FrameBlock, overlap_add),
    SAFEFFT_STRUCT_KERNEL("Cosines", Cosines, cosines),
    SAFEFFT_STRUCT_KERNEL("Chop", Chop, chop),
    SAFEFFT_STRUCT_KERNEL("Vectors", Vectors, over_vectors),
    SAFEFFT_STRUCT_KERNEL("ComplexVectors", ComplexVectors, over_vectors),
    SAFEFFT_STRUCT_KERNEL("Ratios", Ratios, ratios),
    SAFEFFT_STRUCT_KERNEL("Step", Step, step),
    SAFEFFT_STRUCT_KERNEL("InverseStep", InverseStep, inverse_step),
    SAFEFFT_STRUCT_KERNEL("Analysis", Analysis, sweep),
    SAFEFFT_STRUCT_KERNEL("Synthesis", Synthesis, sweep),
    SAFEFFT_STRUCT_KERNEL("Powers", Powers, sweep),
    SAFEFFT_STRUCT_KERNEL("PowersBackward", PowersBackward, sweep),
    SAFEFFT_STRUCT_KERNEL("Fbanks", Fbanks, sweep),
    SAFEFFT_STRUCT_KERNEL("Magnitudes", Magnitudes, sweep),
    SAFEFFT_STRUCT_KERNEL("Angles", Angles, sweep),
    SAFEFFT_STRUCT_KERNEL("Differences", Differences, sweep),
    SAFEFFT_STRUCT_KERNEL("Mels", Mels, sweep),
    SAFEFFT_STRUCT_KERNEL("Compressed", Compressed, sweep),
    SAFEFFT_STRUCT_KERNEL("Phases", Phases, sweep),
    SAFEFFT_STRUCT_KERNEL("CompressedSpectra", CompressedSpectra, sweep),
    SAFEFFT_STRUCT_KERNEL("PhasesSpectra", PhasesSpectra, sweep),
    SAFEFFT_STRUCT_KERNEL("Prepare", Prepare, prepare),
    SAFEFFT_STRUCT_KERNEL("PrepareSpectra", PrepareSpectra, prepare),
    SAFEFFT_STRUCT_KERNEL("Finish", Finish, finish),
    SAFEFFT_STRUCT_KERNEL("Gather", Gather, gather),
};

}  // namespace safefft::cpu
