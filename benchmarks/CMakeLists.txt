add_executable(fma_peak fma_peak.cpp)
set_target_properties(fma_peak PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# Highway includes the file again, by name, for each instruction set.
target_include_directories(fma_peak PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(fma_peak PRIVATE PkgConfig::libhwy OpenMP::OpenMP_CXX)

add_executable(packing packing.cpp)
set_target_properties(packing PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(packing PRIVATE taut_memory)
