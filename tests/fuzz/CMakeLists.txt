# The parsers of the server and of the trace tool are in their binaries' own objects.
set(app_objects $<TARGET_OBJECTS:troupe-serve>$<SEMICOLON>$<TARGET_OBJECTS:troupe-trace>)
add_executable(troupe-fuzz targets.cpp seeds.cpp $<FILTER:${app_objects},EXCLUDE,/main.cpp>)
target_link_libraries(troupe-fuzz PRIVATE troupe_test_support
                      $<TARGET_PROPERTY:troupe-serve,LINK_LIBRARIES>)
target_compile_options(troupe-fuzz PRIVATE -O0)

if(TROUPE_FUZZ)
  target_sources(troupe-fuzz PRIVATE libfuzzer.cpp)
  target_link_options(troupe-fuzz PRIVATE -fsanitize=fuzzer)
  return()
endif()

target_sources(troupe-fuzz PRIVATE replay.cpp)
foreach(target onnx pipeline npy tokenizer request trace plan)
  add_test(NAME "mutated input is used or refused: ${target}" COMMAND troupe-fuzz ${target})
endforeach()
