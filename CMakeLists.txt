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

function(configure target)
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden POSITION_INDEPENDENT_CODE ON)
  target_compile_features(${target} PRIVATE cxx_std_17)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers)
  target_include_directories(${target} PRIVATE csrc src/opweld/include)
endfunction()

# All but csrc/python is built without Python's headers.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/cpu/*.cpp csrc/cuda/*.cpp csrc/nvcc/*.cpp csrc/torch/*.cpp)
add_library(runtime OBJECT ${sources})
configure(runtime)

# It links neither libtorch nor libcuda, and uses Python's stable ABI: one build serves them all.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/python/*.cpp)
add_library(_native MODULE ${sources})
configure(_native)
set_target_properties(_native PROPERTIES PREFIX "" SUFFIX ".abi3.so")
target_compile_definitions(_native PRIVATE Py_LIMITED_API=0x030A0000)
target_link_libraries(_native PRIVATE runtime Python::Module Threads::Threads ${CMAKE_DL_LIBS})
install(TARGETS _native DESTINATION opweld)

# export_library links it with the ops' plans and code, by whichever compiler the user has.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS csrc/standalone/*.cpp)
add_library(standalone STATIC ${sources} $<TARGET_OBJECTS:runtime>)
configure(standalone)
set_target_properties(standalone PROPERTIES PREFIX "_")
target_compile_options(runtime PRIVATE -fno-lto)
target_compile_options(standalone PRIVATE -fno-lto)
install(TARGETS standalone DESTINATION opweld)
