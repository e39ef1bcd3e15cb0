// Queues a CUDA kernel, by the driver's functions that Python has found. Through ctypes, a launch
// would take three times as long.
#pragma once

#include "../formulas/config.h"

namespace safefft::cpu {

// `Driver.launcher` in safefft/_native/cuda/driver.py packs these addresses.
struct GpuKernel {
  int (*get_context)(void**);
  int (*push_context)(void*);
  int (*pop_context)(void**);
  int (*launch_kernel)(void* function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                       unsigned shared_bytes, void* stream, const void** parameters, void** extra);
  void *context, *function;
  Index threads, shared_bytes;  // of a block

  // Returns the driver's status. The calling thread may have another device's context, or none yet.
  int launch(unsigned blocks, void* stream, const void* parameter) const {
    void* current = nullptr;
    get_context(&current);
    bool is_foreign = current != context;
    if (int status = is_foreign ? push_context(context) : 0) return status;
    int status = launch_kernel(function, blocks, 1, 1, threads, 1, 1, shared_bytes, stream,
                               &parameter, nullptr);
    if (is_foreign) pop_context(&current);
    return status;
  }
};

}  // namespace safefft::cpu
