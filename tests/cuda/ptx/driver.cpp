// A stand-in for the CUDA driver, whose "binary" is a program from assembler.py.
#include "machine.h"

#if __has_include(<cuda.h>)
#include <cuda.h>  // so that the compiler holds these definitions to the real declarations
#else
using CUresult = int;
using CUdevice = int;
using CUfunction_attribute = int;
using CUcontext = struct Context*;
using CUmodule = struct Module*;
using CUfunction = struct Function*;
using CUstream = struct Stream*;
#endif

static int device_context;
static thread_local int pushed;
static std::vector<Region> tensors;
static std::map<CUfunction, unsigned> allowed_shared;
static std::string fault;
static const CUresult kSuccess = CUresult(0), kInvalid = CUresult(1), kFull = CUresult(2),
                      kFault = CUresult(700);

template <class Work>
static CUresult guarded(Work work) try {
  return work(), kSuccess;
} catch (const std::exception& error) {
  return fault = error.what(), kFault;
}

extern "C" {

Counts counts;             // of the last launch
unsigned last_blocks = 0;  // if set, only this many blocks run, from the end of the grid
CUstream last_stream;
int is_current = 0;     // whether threads have the device's context, as after torch has used it
int loads_to_fail = 0;  // for want of memory

// All the global memory that the next launches may touch.
void allow(const Region* regions, int count) { tensors.assign(regions, regions + count); }

CUresult cuInit(unsigned) { return define_operations(), kSuccess; }

CUresult cuGetErrorString(CUresult status, const char** text) {
  *text = status == kFault ? fault.c_str() : "invalid argument";
  return kSuccess;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  *device = ordinal;
  return ordinal == 0 ? kSuccess : kInvalid;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice) {
  *context = reinterpret_cast<CUcontext>(&device_context);
  return kSuccess;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = is_current ? reinterpret_cast<CUcontext>(&device_context) : nullptr;
  return kSuccess;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
  ++pushed;
  return context == reinterpret_cast<CUcontext>(&device_context) ? kSuccess : kInvalid;
}

CUresult cuCtxPopCurrent_v2(CUcontext*) { return --pushed == 0 ? kSuccess : kInvalid; }

CUresult cuModuleLoadData(CUmodule* module, const void* image) {
  if (loads_to_fail > 0 && loads_to_fail--) return kFull;
  if (!pushed && !is_current) return kInvalid;
  return guarded([&] { *module = CUmodule(new Program(static_cast<const char*>(image))); });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
  *function = reinterpret_cast<CUfunction>(module);
  return std::strcmp(name, "kernel") == 0 ? kSuccess : kInvalid;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int bytes) {
  allowed_shared[function] = bytes;
  return attribute == 8 && bytes <= 99 * 1024 ? kSuccess : kInvalid;  // as on a consumer's card
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned blocks_y, unsigned blocks_z,
                        unsigned threads, unsigned threads_y, unsigned threads_z, unsigned shared,
                        CUstream stream, void** parameters, void** extra) {
  bool is_flat = blocks_y * blocks_z * threads_y * threads_z == 1;
  if (!(pushed || is_current) || !is_flat || !blocks || threads % 32 || threads > 1024 || extra)
    return kInvalid;
  if (shared > std::max(allowed_shared[function], 48u * 1024)) return kInvalid;
  last_stream = stream;
  return guarded([&] {
    counts = launch(*reinterpret_cast<Program*>(function), last_blocks ? blocks - last_blocks : 0,
                    blocks, threads, shared, static_cast<char*>(parameters[0]), tensors);
  });
}

}  // extern "C"
