# This folder also builds alone, against an installed Taut.
cmake_minimum_required(VERSION 3.25)
project(TautExamples C CXX)
if(NOT TARGET Taut::taut)
  find_package(Taut 0.1 REQUIRED)
endif()

set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
# The examples spend their time in the library, and compile much faster unoptimised.
add_compile_options(-O0)

function(add_example name source)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE Taut::taut)
endfunction()

add_example(gpt_model gpt/model.cpp)
add_example(gpt_data gpt/data.cpp)
add_example(gpt_sample gpt/sample.cpp)
add_example(custom_op custom_op.cpp)
add_example(mlp_model c/model.cpp)
add_example(c_train c/train.c)
