# AddressSanitizer, UBSan and libFuzzer's counters in one build, which needs clang.

set(ignored ${CMAKE_CURRENT_LIST_DIR}/uninstrumented.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ignored})
# Relative, so that checkouts in different places share their objects.
cmake_path(RELATIVE_PATH ignored BASE_DIRECTORY ${CMAKE_BINARY_DIR})

set(sanitizers -fsanitize=address,undefined)
add_compile_options(${sanitizers} -fno-sanitize-recover=all -fsanitize=fuzzer-no-link
  -fsanitize-ignorelist=${ignored} -fsanitize-coverage-ignorelist=${ignored}
  -gline-tables-only -gdwarf-4 -fdebug-compilation-dir=.)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers} -fuse-ld=lld)

# oneDNN brings GCC's OpenMP runtime, for which clang makes no parallel code, and two runtimes may
# not share a process. So Taut's loops are divided as ever, and one thread does all their parts.
execute_process(COMMAND g++ -print-file-name=include
  OUTPUT_VARIABLE gcc_headers OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
add_library(OpenMP::OpenMP_CXX INTERFACE IMPORTED)
target_compile_options(OpenMP::OpenMP_CXX INTERFACE -idirafter${gcc_headers})
target_link_libraries(OpenMP::OpenMP_CXX INTERFACE gomp)
