cmake_minimum_required(VERSION 3.26)
project(Troupe VERSION 0.1.0 LANGUAGES CXX)

option(TROUPE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TROUPE_PYTHON "Build the Python module" OFF)
option(TROUPE_FUZZ "Link troupe-fuzz with libFuzzer" OFF)
option(TROUPE_WERROR "Treat warnings as errors" OFF)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Without these settings, it caches no file that uses a precompiled header.
  set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros ${CCACHE})
  add_compile_options(-fpch-preprocess)
endif()

# The versions are Debian 12's.
find_package(Boost 1.81 REQUIRED COMPONENTS json)
find_package(CLI11 2.1 REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(hwy 1.0 REQUIRED)
find_package(ICU 72 REQUIRED COMPONENTS uc i18n)
find_package(JPEG REQUIRED)
find_package(PNG 1.6 REQUIRED)
find_package(Protobuf 3.21 REQUIRED)
find_package(spdlog 1.10 REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp 0.7 REQUIRED)
# CAF 0.17, RE2 and xxHash have no package files, and those of oneDNN 2.6 and ONNX 1.12 ask for
# libraries that Troupe does not use.
find_library(CAF_LIBRARY caf_core REQUIRED)
find_library(CAF_IO_LIBRARY caf_io REQUIRED)
find_library(CAF_OPENSSL_LIBRARY caf_openssl REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_library(ONNX_LIBRARY onnx_proto REQUIRED)
find_library(RE2_LIBRARY re2 REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wno-missing-field-initializers
                    -fno-semantic-interposition $<$<BOOL:${TROUPE_WERROR}>:-Werror>)
# Kernels are built for AVX2, AVX-512, NEON and a baseline. Only the fused multiply-adds that they
# ask for are made, so that an element's rounding does not depend on which loop computed it.
add_compile_definitions(
  "HWY_DISABLED_TARGETS=(HWY_SSSE3|HWY_SSE4|HWY_SVE|HWY_SVE2|HWY_SVE_256|HWY_SVE2_128)")
add_compile_options(-ffp-contract=off -fno-math-errno)

# Nearly every file includes these, and parsing them would be a third of the build.
function(troupe_precompile target)
  target_precompile_headers(${target} PRIVATE <algorithm> <atomic> <chrono> <cmath> <deque>
    <filesystem> <functional> <future> <map> <memory> <mutex> <numeric> <optional> <ranges> <set>
    <span> <string> <unordered_map> <variant> <vector> <fmt/core.h> ${ARGN})
endfunction()

# One library for each folder, made of every source file in it.
function(troupe_library name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(${name} STATIC ${sources})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_link_libraries(${name} ${ARGN})
  troupe_precompile(${name})
endfunction()

troupe_library(troupe_memory memory PUBLIC fmt::fmt PRIVATE ${XXHASH_LIBRARY})

# These are plain loops, which GCC vectorises only at this level. A precompiled header would undo it.
set_source_files_properties(graph/kernels/cast.cpp graph/kernels/copy.cpp
  graph/kernels/elementwise.cpp graph/kernels/reduce.cpp
  PROPERTIES COMPILE_OPTIONS -O3 SKIP_PRECOMPILE_HEADERS ON)
# Polynomials are long chains of dependent instructions, which this interleaves.
set_source_files_properties(graph/kernels/normalize.cpp graph/kernels/transcendental.cpp
  PROPERTIES COMPILE_OPTIONS -fschedule-insns SKIP_PRECOMPILE_HEADERS ON)
troupe_library(troupe_graph graph PUBLIC troupe_memory Boost::headers
               PRIVATE spdlog::spdlog hwy::hwy ${DNNL_LIBRARY} gomp ${XXHASH_LIBRARY} ICU::uc
                       ${RE2_LIBRARY})

troupe_library(troupe_actors actors PUBLIC troupe_graph
               PRIVATE ${CAF_LIBRARY} ${CAF_IO_LIBRARY} ${CAF_OPENSSL_LIBRARY} Threads::Threads)

troupe_library(troupe_models models PUBLIC troupe_graph
               PRIVATE ${ONNX_LIBRARY} protobuf::libprotobuf Boost::json yaml-cpp
                       ICU::uc ICU::i18n JPEG::JPEG PNG::PNG hwy::hwy)
target_compile_definitions(troupe_models PRIVATE ONNX_ML=1 ONNX_NAMESPACE=onnx)

add_library(troupe_api INTERFACE)
add_library(Troupe::troupe ALIAS troupe_api)
target_include_directories(troupe_api INTERFACE apps/common/include)
target_link_libraries(troupe_api INTERFACE troupe_actors troupe_models)

if(TROUPE_PYTHON)
  add_subdirectory(apps/python)
endif()
if(SKBUILD)
  return()  # pip wants nothing else.
endif()

troupe_library(troupe_common apps/common PUBLIC Troupe::troupe CLI11::CLI11 Boost::json)

# One binary for each other folder of apps/.
add_custom_target(binaries)
file(GLOB mains CONFIGURE_DEPENDS apps/*/main.cpp)
foreach(main ${mains})
  cmake_path(GET main PARENT_PATH folder)
  cmake_path(GET folder FILENAME name)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_executable(${name} ${sources})
  target_link_libraries(${name} PRIVATE troupe_common)
  target_compile_definitions(${name} PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
  troupe_precompile(${name})
  include(${folder}/extras.cmake OPTIONAL)
  add_dependencies(binaries ${name})
endforeach()

if(PROJECT_IS_TOP_LEVEL)
  include(packaging/install.cmake)
endif()

if(TROUPE_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
