#include "python/errors.h"

namespace ow {

Ref Ref::take(PyObject* object) {
    if (!object) throw PythonError();
    Ref ref;
    ref.object_ = object;
    return ref;
}

int64_t to_int(PyObject* object) {
    const int64_t value = PyLong_AsLongLong(object);
    if (value == -1 && PyErr_Occurred()) throw PythonError();
    return value;
}

std::string to_string(PyObject* object) {
    const Ref bytes =
        PyBytes_Check(object) ? Ref::share(object) : Ref::take(PyUnicode_EncodeFSDefault(object));
    return {PyBytes_AsString(bytes.get()), size_t(PyBytes_Size(bytes.get()))};
}

std::vector<std::string> to_strings(PyObject* tuple) {
    std::vector<std::string> strings;
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); ++i)
        strings.push_back(to_string(PyTuple_GetItem(tuple, i)));
    return strings;
}

std::vector<int64_t> to_ints(PyObject* tuple) {
    std::vector<int64_t> numbers;
    for (Py_ssize_t i = 0; i < PyTuple_Size(tuple); ++i) numbers.push_back(to_int(PyTuple_GetItem(tuple, i)));
    return numbers;
}

Ref from_string(const std::string& text) {
    return Ref::take(PyUnicode_DecodeFSDefaultAndSize(text.data(), text.size()));
}

Ref tuple_of(const int64_t* numbers, size_t count) {
    Ref tuple = Ref::take(PyTuple_New(count));
    for (size_t i = 0; i < count; ++i) PyTuple_SetItem(tuple.get(), i, PyLong_FromLongLong(numbers[i]));
    return tuple;
}

Ref tuple_of(PyObject* const* objects, size_t count) {
    Ref tuple = Ref::take(PyTuple_New(count));
    for (size_t i = 0; i < count; ++i) PyTuple_SetItem(tuple.get(), i, Py_NewRef(objects[i]));
    return tuple;
}

}  // namespace ow
