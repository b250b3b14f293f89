find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 2.10 REQUIRED)

pybind11_add_module(troupe-python NO_EXTRAS module.cpp values.cpp)
target_link_libraries(troupe-python PRIVATE Troupe::troupe)
target_compile_definitions(troupe-python PRIVATE TROUPE_VERSION="${PROJECT_VERSION}")
# The engine's symbols stay within the module, and calls between them are direct.
target_link_options(troupe-python PRIVATE LINKER:--exclude-libs,ALL)

# With build/python on its path, Python imports the package from the build.
set(package ${PROJECT_BINARY_DIR}/python/troupe)
set_target_properties(troupe-python PROPERTIES OUTPUT_NAME _native
                      LIBRARY_OUTPUT_DIRECTORY ${package})
file(GLOB sources CONFIGURE_DEPENDS troupe/*.py troupe/*.pyi troupe/py.typed)
foreach(source ${sources})
  cmake_path(GET source FILENAME name)
  configure_file(${source} ${package}/${name} COPYONLY)
endforeach()

if(SKBUILD)
  install(TARGETS troupe-python DESTINATION troupe)
endif()
