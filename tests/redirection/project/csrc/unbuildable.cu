#error this file does not build

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}
