find_package(ZLIB 1.2 REQUIRED)
target_link_libraries(troupe-serve PRIVATE ZLIB::ZLIB Threads::Threads)
# Asio's fences add nothing to the lock that hands over its work, and ThreadSanitizer rejects them.
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/server.cpp ${CMAKE_CURRENT_LIST_DIR}/background.cpp
             PROPERTY COMPILE_DEFINITIONS BOOST_ASIO_DISABLE_FENCED_BLOCK)
