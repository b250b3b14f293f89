find_package(ZLIB 1.2 REQUIRED)
target_link_libraries(troupe-serve PRIVATE ZLIB::ZLIB Threads::Threads)
