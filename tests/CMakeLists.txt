find_package(GTest REQUIRED)

# Tests spend their time in the library, and compile much faster unoptimised.
add_compile_options(-O0)

# Helpers that several programs share, compiled once.
add_library(test_parser STATIC support/parse.cpp support/primitives.cpp support/scanner.cpp)
target_include_directories(test_parser PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_parser PUBLIC taut_ops)

add_library(test_graphs STATIC support/graphs.cpp support/examples.cpp support/random_graphs.cpp)
target_include_directories(test_graphs PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_graphs PUBLIC test_parser GTest::gtest)
# Comparing tensors is where the kernels' tests would otherwise spend their time.
set_source_files_properties(support/graphs.cpp PROPERTIES COMPILE_OPTIONS -O1)

add_library(test_runner STATIC support/runner.cpp support/deferred_backend.cpp support/guarded.cpp)
target_link_libraries(test_runner PUBLIC test_graphs taut_compile taut_cpu)

# These tests hold for every back end.
file(GLOB kernel_tests CONFIGURE_DEPENDS kernels/*.cpp)
add_library(test_kernels OBJECT ${kernel_tests})
target_link_libraries(test_kernels PUBLIC test_runner)

add_library(test_modules STATIC support/modules.cpp)
target_include_directories(test_modules PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_modules PUBLIC taut_memory)

# One program for each folder of src/.
function(taut_test name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  if(NOT sources)
    return()
  endif()
  add_executable(${name}_test ${sources})
  target_include_directories(${name}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name}_test PRIVATE taut_${name} ${ARGN} GTest::gtest_main)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1)
  # Some tests use more threads than there may be cores, and spinning ones would starve the rest.
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "TAUT_CHECK=1;OMP_WAIT_POLICY=passive")
endfunction()

taut_test(base)
taut_test(formats)
if(TAUT_WITH_TEXT)
  taut_test(text)
endif()
taut_test(ir test_graphs)
taut_test(ops test_graphs)
taut_test(import)
taut_test(train test_graphs)
taut_test(backend test_graphs)
taut_test(passes test_graphs)
taut_test(memory test_modules)
taut_test(runtime test_runner test_modules taut_train)
taut_test(cpu test_kernels)
taut_test(compile test_runner test_modules)
taut_test(session test_runner)
taut_test(api test_runner)

if(TAUT_WITH_MPI AND MPI_CXX_FOUND AND MPIEXEC_EXECUTABLE AND NOT CMAKE_CROSSCOMPILING)
  add_test(NAME ranks COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2
    $<TARGET_FILE:session_test> --gtest_brief=1 --gtest_filter=*OnRanks.*)
  # Open MPI needs these to start in a container, or on a single core.
  set(open_mpi OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_btl=self,vader
    OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none)
  set_tests_properties(ranks PROPERTIES ENVIRONMENT "TAUT_CHECK=1;${open_mpi}" TIMEOUT 300
    FAIL_REGULAR_EXPRESSION SKIPPED)
endif()

if(TAUT_WITH_CUDA)
  add_subdirectory(cuda)
endif()
add_subdirectory(fuzz)
if(TAUT_SANITIZE)
  set_property(SOURCE compile/pass_list_test.cpp PROPERTY COMPILE_DEFINITIONS TAUT_SANITIZE)
endif()
