find_package(Boost REQUIRED COMPONENTS context)

# It has the real plug-in's name, and takes its place when LD_LIBRARY_PATH names its folder.
file(GLOB sources CONFIGURE_DEPENDS simulator/*.cpp)
add_library(simulator MODULE ${sources})
target_include_directories(simulator PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(simulator PRIVATE nvidia_offline taut_base Boost::context)
target_link_options(simulator PRIVATE LINKER:--no-undefined LINKER:--exclude-libs=ALL)
target_compile_options(simulator PRIVATE -O2)
target_compile_definitions(simulator PRIVATE
  HOST_COMPILER="${CMAKE_CXX_COMPILER}" SIMULATOR_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/simulator")
set_target_properties(simulator PROPERTIES
  OUTPUT_NAME taut_cuda LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/simulator)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(cuda_test ${sources})
target_link_libraries(cuda_test PRIVATE test_kernels taut_cuda taut_train GTest::gtest_main)
set_target_properties(cuda_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
