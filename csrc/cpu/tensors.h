// Reads torch's tensors through their Python attributes, so that nothing links to torch.
#pragma once

#include <Python.h>

#include <atomic>

#include "kernels.h"

// A Python string, which is kept. Two threads may both make it: with no GIL, one that waited for
// the other could deadlock with the garbage collector.
#define SAFEFFT_NAME(text)                              \
  [] {                                                  \
    static std::atomic<PyObject*> name{nullptr};        \
    if (!name) name = PyUnicode_InternFromString(text); \
    return name.load();                                 \
  }()

namespace safefft::cpu {

// A Python exception has been set, and is on its way to the module's entry.
struct Raised {};

[[noreturn]] inline void fail(const char* message) {
  PyErr_SetString(PyExc_ValueError, message);
  throw Raised();
}

// Owns the result of a call into Python, which must not have failed.
class Object {
 public:
  explicit Object(PyObject* result) : pointer_(result) {
    if (!result) throw Raised();
  }
  Object(const Object&) = delete;
  ~Object() { Py_DECREF(pointer_); }

  operator PyObject*() const { return pointer_; }
  PyObject* shared() const { return Py_NewRef(pointer_); }

 private:
  PyObject* pointer_;
};

inline Object attribute(PyObject* x, PyObject* name) { return Object(PyObject_GetAttr(x, name)); }

inline Object method(PyObject* x, PyObject* name) {
  return Object(PyObject_CallMethodObjArgs(x, name, nullptr));
}

inline PyObject* item(PyObject* tuple, Index i) {
  PyObject* found = PyTuple_GetItem(tuple, i);
  if (!found) throw Raised();
  return found;
}

inline Index integer(PyObject* number) {
  Index value = PyLong_AsSsize_t(number);
  if (value == -1 && PyErr_Occurred()) throw Raised();
  return value;
}

inline Object tuple_of(const Index* values, Index count) {
  Object tuple(PyTuple_New(count));
  for (Index i = 0; i < count; ++i)
    PyTuple_SetItem(tuple, i, Object(PyLong_FromLongLong(values[i])).shared());
  return Object(tuple.shared());
}

// What `introduce` was given.
inline struct {
  PyObject *tensor, *parameter, *is_grad_enabled, *new_empty_strided;
  PyObject *dtypes[kDTypes], *as_keyword[kDTypes];  // the second is {"dtype": …}
} torch;

inline bool is_subclass(PyObject* x) {
  PyObject* type = reinterpret_cast<PyObject*>(Py_TYPE(x));
  return type != torch.tensor && type != torch.parameter;
}

// A DType; or −1 if `x` is no tensor, or has another dtype.
inline Index dtype_of(PyObject* x) {
  if (!PyObject_TypeCheck(x, reinterpret_cast<PyTypeObject*>(torch.tensor))) return -1;
  Object dtype = attribute(x, SAFEFFT_NAME("dtype"));
  for (Index i = 0; i < kDTypes; ++i) {
    if (dtype == torch.dtypes[i]) return i;
  }
  return -1;
}

inline char* address_of(PyObject* x) {
  return reinterpret_cast<char*>(integer(method(x, SAFEFFT_NAME("data_ptr"))));
}

// None stands for the CPU.
inline bool is_on(PyObject* x, PyObject* device) {
  if (device == Py_None) return attribute(x, SAFEFFT_NAME("is_cpu")) == Py_True;
  int is_equal = PyObject_RichCompareBool(attribute(x, SAFEFFT_NAME("device")), device, Py_EQ);
  if (is_equal < 0) throw Raised();
  return is_equal;
}

struct View {
  char* data;
  Index dtype, rank, count;
  Index shape[kMaxDims], strides[kMaxDims];  // the strides are in elements

  // Fills in the rest for a tensor of `dtype`. Returns whether it is plain: no conjugate or
  // negative view, and all of it in a storage of its own, which sharded training may have freed.
  bool read(PyObject* x) try {
    if (method(x, SAFEFFT_NAME("is_neg")) == Py_True) return false;
    if (is_complex(dtype) && method(x, SAFEFFT_NAME("is_conj")) == Py_True) return false;
    data = address_of(x);
    Object sizes = attribute(x, SAFEFFT_NAME("shape")), steps = method(x, SAFEFFT_NAME("stride"));
    rank = PyTuple_Size(sizes), count = 1;
    if (rank > kMaxDims) return false;
    Index end = integer(method(x, SAFEFFT_NAME("storage_offset"))) + 1;
    for (Index d = 0; d < rank; ++d) {
      shape[d] = integer(item(sizes, d)), strides[d] = integer(item(steps, d));
      count *= shape[d], end += (shape[d] - 1) * strides[d];
    }
    Object storage = method(x, SAFEFFT_NAME("untyped_storage"));
    Index held = integer(method(storage, SAFEFFT_NAME("nbytes")));
    return count == 0 || (data && end <= held / kItemSizes[dtype]);
  } catch (Raised) {
    // A sparse or nested tensor has no address or shape, and neither has a transform's wrapper.
    if (!PyErr_ExceptionMatches(PyExc_RuntimeError)) throw;
    PyErr_Clear();
    return false;
  }

  bool is_contiguous() const {
    Index expected = 1;
    for (Index d = rank - 1; d >= 0 && count; expected *= shape[d--]) {
      if (shape[d] != 1 && strides[d] != expected) return false;
    }
    return true;
  }
};

}  // namespace safefft::cpu
