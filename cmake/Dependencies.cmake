find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(libhwy REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(libcpuinfo REQUIRED IMPORTED_TARGET libcpuinfo)

# oneDNN's own CMake package asks for OpenCL headers, which Taut does not need.
find_library(DNNL_LIBRARY dnnl REQUIRED)
find_path(DNNL_INCLUDE_DIR oneapi/dnnl/dnnl.hpp REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_reader.hpp REQUIRED)
find_path(RANDOM123_INCLUDE_DIR Random123/philox.h REQUIRED)

if(TAUT_SANITIZE)
  include(${CMAKE_CURRENT_LIST_DIR}/Sanitizers.cmake)
else()
  find_package(OpenMP REQUIRED)
endif()

if(TAUT_WITH_TEXT)
  # Earlier releases of PCRE2 lack Unicode's binary properties, such as White_Space.
  pkg_check_modules(text_libraries IMPORTED_TARGET libpcre2-8>=10.40 libutf8proc)
  if(NOT text_libraries_FOUND)
    message(FATAL_ERROR "Tokenizers need PCRE2 and utf8proc (on Debian, libpcre2-dev and "
      "libutf8proc-dev). Install those, or leave tokenizers out with -DTAUT_WITH_TEXT=OFF.")
  endif()
endif()

if(TAUT_WITH_CSV)
  find_library(CSV_LIBRARY csv)
  find_path(CSV_INCLUDE_DIR csv.h)
  if(NOT CSV_LIBRARY OR NOT CSV_INCLUDE_DIR)
    message(FATAL_ERROR "CSV files need libcsv (on Debian, libcsv-dev). Install it, or leave "
      "their reader out with -DTAUT_WITH_CSV=OFF.")
  endif()
endif()

if(TAUT_WITH_MPI)
  set(MPI_CXX_SKIP_MPICXX ON)
  find_package(MPI COMPONENTS CXX)
endif()
