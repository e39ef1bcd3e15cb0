// Runs a kernel while other Python threads go on, and lets Ctrl-C end it.
#pragma once

#include "tensors.h"

namespace safefft::cpu {

// Runs Python's signal handlers, and throws if one raises.
inline void check_signals() {
  PyGILState_STATE state = PyGILState_Ensure();
  int status = PyErr_CheckSignals();
  PyGILState_Release(state);
  if (status < 0) throw Raised();
}

template <class Work>
void without_gil(Work work) {
  struct Released {
    PyThreadState* state = PyEval_SaveThread();
    ~Released() { PyEval_RestoreThread(state); }
  } released;
  work();
}

}  // namespace safefft::cpu
