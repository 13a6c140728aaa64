set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
# The examples spend their time in the library, and compile much faster unoptimised.
add_compile_options(-O0)

foreach(program model data sample)
  add_executable(gpt_${program} gpt/${program}.cpp)
  target_link_libraries(gpt_${program} PRIVATE Taut::taut)
endforeach()
