// The Python module safefft._native._cpu. It takes addresses, sizes and strides, and knows nothing
// of torch, so one binary serves every torch and every Python from 3.10.
#include <Python.h>

#include <cstring>
#include <iterator>
#include <new>

#include "chop.h"
#include "cosine.h"
#include "kernels.h"
#include "norms.h"
#include "sweep.h"
#include "targets.h"
#include "threads.h"

namespace safefft::cpu {
namespace {

PyObject* fail(const char* message) {
  PyErr_SetString(PyExc_ValueError, message);
  return nullptr;
}

struct Interrupted {};

// Runs Python's signal handlers, and throws if one raises, as that of Ctrl-C does.
void check_signals() {
  PyGILState_STATE state = PyGILState_Ensure();
  int status = PyErr_CheckSignals();
  PyGILState_Release(state);
  if (status < 0) throw Interrupted();
}

template <class Work>
PyObject* run_without_gil(Work work) {
  if (current_target < 0) return fail("no instruction set is configured");
  PyThreadState* state = PyEval_SaveThread();
  try {
    work();
  } catch (const std::bad_alloc&) {
    PyEval_RestoreThread(state);
    return PyErr_NoMemory();
  } catch (Interrupted) {
    PyEval_RestoreThread(state);
    return nullptr;
  }
  PyEval_RestoreThread(state);
  Py_RETURN_NONE;
}

// A list of the names of the items that `keep` accepts.
template <class Items, class Keep>
PyObject* names(const Items& items, Keep keep) {
  PyObject* list = PyList_New(0);
  for (const auto& item : items) {
    if (!list || !keep(item)) continue;
    PyObject* name = PyUnicode_FromStringAndSize(item.name.data(), item.name.size());
    if (!name || PyList_Append(list, name) < 0) Py_CLEAR(list);
    Py_XDECREF(name);
  }
  return list;
}

PyObject* instruction_sets(PyObject*, PyObject*) {
  return names(kTargets, [](const Target& target) { return target.usable; });
}

PyObject* kernel_names(PyObject*, PyObject*) {
  return names(pointwise_kernels(), [](const PointwiseKernel&) { return true; });
}

PyObject* configure(PyObject*, PyObject* args) {
  const char* name;
  unsigned long long parallel_for_address;
  if (!PyArg_ParseTuple(args, "sK", &name, &parallel_for_address)) return nullptr;
  for (int i = 0; i < int(std::size(kTargets)); ++i) {
    if (!kTargets[i].usable || kTargets[i].name != name) continue;
    current_target = i;
    between_waves = check_signals;
    torch_parallel_for = reinterpret_cast<ParallelFor>(parallel_for_address);
    Py_RETURN_NONE;
  }
  return fail("this processor lacks that instruction set");
}

PyObject* pointwise(PyObject*, PyObject* const* args, Py_ssize_t count) {
  if (count < 3) return fail("too few arguments");
  Py_ssize_t index = PyLong_AsSsize_t(args[0]), length;
  bool in_double = args[1] == Py_True;
  char* packed;
  if (PyBytes_AsStringAndSize(args[2], &packed, &length) < 0 || PyErr_Occurred()) return nullptr;
  if (index < 0 || size_t(index) >= pointwise_kernels().size()) return fail("no such kernel");
  const PointwiseKernel& kernel = pointwise_kernels()[index];
  if (count - 3 != kernel.operands) return fail("wrong number of operands");

  Index layout[kMaxDims + kMaxOperands * (1 + kMaxDims)];
  Index words = length / Index(sizeof(Index));
  Index dims = (words - kernel.operands) / (1 + kernel.operands);
  if (dims < 1 || dims > kMaxDims || words != dims + kernel.operands * (1 + dims))
    return fail("the layout does not match the operands");
  std::memcpy(layout, packed, words * sizeof(Index));

  Elements elements{dims, layout, {}};
  double numbers[kMaxOperands];
  for (int i = 0; i < kernel.operands; ++i) {
    PyObject* operand = args[3 + i];
    const Index* entry = layout + dims + i * (1 + dims);
    bool is_number = PyFloat_Check(operand);
    if (is_number) numbers[i] = PyFloat_AsDouble(operand);
    void* data = is_number ? numbers + i : PyLong_AsVoidPtr(operand);
    elements.operands[i] = {data, entry[0], entry + 1};
  }
  if (PyErr_Occurred()) return nullptr;
  return run_without_gil([&] { (in_double ? kernel.in_double : kernel.in_float)(elements); });
}

template <class Block>
PyObject* run_block(void (*kernel)(const Block&), const char* packed, Py_ssize_t length) {
  Block block;
  if (length != sizeof block) return fail("the packed block has the wrong size");
  std::memcpy(&block, packed, sizeof block);
  return run_without_gil([&] { kernel(block); });
}

template <auto InFloat, auto InDouble>
PyObject* on_block(PyObject*, PyObject* args) {
  int in_double;
  const char* packed;
  Py_ssize_t length;
  if (!PyArg_ParseTuple(args, "py#", &in_double, &packed, &length)) return nullptr;
  return in_double ? run_block(InDouble, packed, length) : run_block(InFloat, packed, length);
}

PyMethodDef methods[] = {
    {"instruction_sets", instruction_sets, METH_NOARGS, "Those this processor runs, best first."},
    {"kernel_names", kernel_names, METH_NOARGS, "The pointwise kernels, in the order of indices."},
    {"configure", configure, METH_VARARGS, "configure(instruction_set, torch_parallel_for)"},
    {"pointwise", PyCFunction(reinterpret_cast<void (*)()>(pointwise)), METH_FASTCALL,
     "pointwise(index, in_double, layout, *operands)\n\n"
     "`layout` packs 64-bit integers: the sizes, then each operand's dtype and strides. "
     "An operand is an address, or a float with the dtype of a double and strides of 0."},
    {"frame", on_block<frame<float>, frame<double>>, METH_VARARGS, "frame(in_double, block)"},
    {"overlap_add", on_block<overlap_add<float>, overlap_add<double>>, METH_VARARGS,
     "overlap_add(in_double, block)"},
    {"norms", on_block<norms<float>, norms<double>>, METH_VARARGS, "norms(in_double, job)"},
    {"cosines", on_block<cosines<float>, cosines<double>>, METH_VARARGS, "cosines(in_double, job)"},
    {"chop", on_block<chop<float>, chop<double>>, METH_VARARGS, "chop(in_double, job)"},
    {"sweep", on_block<sweep<float>, sweep<double>>, METH_VARARGS, "sweep(in_double, job)"},
    {},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "_cpu", "safefft's CPU kernels", -1, methods, {}, {}, {}, {},
};

}  // namespace
}  // namespace safefft::cpu

PyMODINIT_FUNC PyInit__cpu() { return PyModule_Create(&safefft::cpu::definition); }
