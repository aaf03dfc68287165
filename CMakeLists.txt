cmake_minimum_required(VERSION 3.20)
project(opweld LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import sysconfig; print(sysconfig.get_config_var('Py_GIL_DISABLED') or 0)"
  OUTPUT_VARIABLE free_threaded OUTPUT_STRIP_TRAILING_WHITESPACE)
if(free_threaded)
  message(FATAL_ERROR "opweld does not support free-threaded Python, which ${Python_EXECUTABLE} is. "
                      "Install it into a Python with the GIL, such as python3.13 rather than python3.13t.")
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(Threads REQUIRED)

# The runtime links neither libtorch nor libcuda, and uses Python's stable ABI: one build serves them all.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/*.cpp)
add_library(_native MODULE ${sources})
set_target_properties(_native PROPERTIES PREFIX "" SUFFIX ".abi3.so" CXX_VISIBILITY_PRESET hidden)
target_compile_features(_native PRIVATE cxx_std_17)
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030A0000)
target_compile_options(_native PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
target_include_directories(_native PRIVATE csrc src/opweld/include)
target_link_libraries(_native PRIVATE Python::Module Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS _native DESTINATION opweld)
