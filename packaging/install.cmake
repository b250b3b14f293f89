# What `cmake --install` and the Debian package hold.
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

# One shared library, so that a program that links it needs no other library's headers.
add_library(troupe_shared SHARED $<TARGET_OBJECTS:troupe_memory> $<TARGET_OBJECTS:troupe_graph>
            $<TARGET_OBJECTS:troupe_actors> $<TARGET_OBJECTS:troupe_models>)
target_link_libraries(troupe_shared PRIVATE troupe_api)
target_link_options(troupe_shared PRIVATE LINKER:-Bsymbolic-functions)
target_compile_features(troupe_shared INTERFACE cxx_std_20)
set_target_properties(troupe_shared PROPERTIES OUTPUT_NAME troupe EXPORT_NAME troupe
  VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(headers ${CMAKE_INSTALL_INCLUDEDIR}/troupe)
install(FILES apps/common/include/troupe/troupe.hpp DESTINATION ${headers})
foreach(header
    actors/engine actors/predictor actors/recorder graph/dim graph/log graph/model graph/observer
    graph/type memory/arena memory/dtype memory/error memory/limits memory/output_pool memory/pages
    memory/shape memory/tensor memory/value models/load)
  cmake_path(GET header PARENT_PATH folder)
  install(FILES ${header}.hpp DESTINATION ${headers}/${folder})
endforeach()

install(TARGETS troupe troupe-serve troupe-trace)
install(TARGETS troupe_shared EXPORT TroupeTargets
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR} ${headers})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/troupe)
install(FILES README.md CHANGELOG.md DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/troupe)
install(DIRECTORY models/examples/digits DESTINATION ${CMAKE_INSTALL_DATADIR}/troupe/examples)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/Troupe)
install(EXPORT TroupeTargets NAMESPACE Troupe:: FILE TroupeConfig.cmake DESTINATION ${package})
write_basic_package_version_file(TroupeConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/TroupeConfigVersion.cmake DESTINATION ${package})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME troupe)
set(CPACK_PACKAGE_CONTACT "The Troupe project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Actor-based dataflow engine for ONNX inference")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
# Debian 12's names for the libraries that Troupe links.
string(JOIN ", " CPACK_DEBIAN_PACKAGE_DEPENDS
  libboost-container1.81.0 libboost-json1.81.0 libc6 libcaf-core0.17 libcaf-io0.17
  libcaf-openssl0.17 libdnnl2 libfmt9 libgcc-s1 libgomp1 libhwy1 libicu72 libjpeg62-turbo libonnx1
  libpng16-16 libprotobuf32 libre2-9 libspdlog1.10 libstdc++6 libxxhash0 libyaml-cpp0.7 zlib1g)
include(CPack)
