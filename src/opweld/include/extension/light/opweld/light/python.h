// Replaces Python.h, as far as an empty PyInit_ function needs. Such a function only lets Python import
// a library that registers ops, and is never called here.
#pragma once

#include "opweld/light/entry.h"

using PyObject = ow::extension::Object;
using Py_ssize_t = ptrdiff_t;
struct PyMethodDef {
    std::nullptr_t ml_name, ml_meth;
    int ml_flags;
    std::nullptr_t ml_doc;
};
struct PyModuleDef {
    int m_base;
    const char *m_name, *m_doc;
    Py_ssize_t m_size;
    PyMethodDef* m_methods;
    std::nullptr_t m_slots, m_traverse, m_clear, m_free;
};
#define PyModuleDef_HEAD_INIT 0
#define PyMODINIT_FUNC extern "C" PyObject*
inline PyObject* PyModule_Create(PyModuleDef*) { return nullptr; }
inline PyObject* PyModuleDef_Init(PyModuleDef*) { return nullptr; }
