find_package(GTest REQUIRED)

# Tests spend their time in the library, and compile much faster unoptimised.
add_compile_options(-O0)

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
endfunction()

taut_test(base)
taut_test(formats)
taut_test(ir taut_ops)
taut_test(ops)
taut_test(import)
taut_test(train)
taut_test(backend)
taut_test(passes)
taut_test(memory)
taut_test(runtime taut_cpu)
taut_test(cpu taut_runtime)
taut_test(api)
