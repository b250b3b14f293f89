find_package(Catch2 2.13 REQUIRED)
# For its parser of models written as text.
find_library(ONNX_TEXT_LIBRARY onnx REQUIRED)

add_library(troupe_test_support STATIC support.cpp)
target_link_libraries(troupe_test_support PUBLIC troupe_common ${ONNX_TEXT_LIBRARY} ${ONNX_LIBRARY}
                      protobuf::libprotobuf)
target_compile_definitions(troupe_test_support PUBLIC ONNX_ML=1 ONNX_NAMESPACE=onnx PRIVATE
  TROUPE_BINARIES="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" TROUPE_SOURCE="${PROJECT_SOURCE_DIR}")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/tests/(peers/|fuzz/|support.cpp)")
add_executable(troupe-tests ${sources})
add_dependencies(troupe-tests binaries)
target_link_libraries(troupe-tests PRIVATE troupe_test_support Catch2::Catch2 hwy::hwy JPEG::JPEG
                      PNG::PNG)
troupe_precompile(troupe-tests <catch2/catch.hpp>)
set_property(SOURCE main.cpp PROPERTY SKIP_PRECOMPILE_HEADERS ON)
# Optimising the tests would take longer than running them does.
target_compile_options(troupe-tests PRIVATE -O0)

add_subdirectory(fuzz)

# Benchmarks of the C++ interface: peers/NAME_bench.cpp makes troupe-NAME-bench.
add_custom_target(benchmarks)
file(GLOB benchmarks CONFIGURE_DEPENDS peers/*_bench.cpp)
foreach(source ${benchmarks})
  cmake_path(GET source STEM name)
  string(REPLACE "_" "-" name troupe-${name})
  add_executable(${name} EXCLUDE_FROM_ALL ${source})
  target_link_libraries(${name} PRIVATE troupe_common hwy::hwy)
  add_dependencies(benchmarks ${name})
endforeach()

include(Catch)
if(CMAKE_CXX_FLAGS MATCHES "sanitize=thread")
  # CAF's network modules are prebuilt, so ThreadSanitizer takes their every message for a race.
  catch_discover_tests(troupe-tests TEST_SPEC "~[ranks]~[.]")
else()
  catch_discover_tests(troupe-tests)
endif()
