# One library for each folder, so that a folder's tests build without the folders after it.
function(taut_layer name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX /cuda/nvidia/)
  add_library(taut_${name} STATIC ${sources})
  target_link_libraries(taut_${name} PUBLIC ${ARGN})
endfunction()

taut_layer(base fmt::fmt PkgConfig::libcpuinfo)
target_include_directories(taut_base PUBLIC ${PROJECT_SOURCE_DIR}/include ${CMAKE_CURRENT_SOURCE_DIR})
taut_layer(formats taut_base PkgConfig::libzip nlohmann_json::nlohmann_json)
target_include_directories(taut_formats SYSTEM PRIVATE ${PROTOZERO_INCLUDE_DIR})
taut_layer(ctc taut_base nlohmann_json::nlohmann_json)
taut_layer(ir taut_base)
taut_layer(ops taut_ir taut_ctc)
target_include_directories(taut_ops SYSTEM PRIVATE ${RANDOM123_INCLUDE_DIR})
taut_layer(import taut_formats taut_ops)
taut_layer(tune taut_import)
taut_layer(train taut_ops)
taut_layer(options taut_train nlohmann_json::nlohmann_json)
taut_layer(backend taut_ops)
taut_layer(passes taut_ops)
taut_layer(memory taut_base)
taut_layer(report taut_ir taut_memory nlohmann_json::nlohmann_json)
taut_layer(data taut_formats taut_options)
taut_layer(runtime taut_backend taut_memory nlohmann_json::nlohmann_json)
taut_layer(ranks taut_runtime taut_options)
if(TAUT_WITH_MPI AND MPI_CXX_FOUND)
  target_link_libraries(taut_ranks PRIVATE MPI::MPI_CXX)
  set_property(SOURCE ranks/network.cpp PROPERTY COMPILE_DEFINITIONS TAUT_HAS_MPI)
endif()
taut_layer(compile taut_tune taut_passes taut_data taut_ranks)
taut_layer(cpu taut_backend ${DNNL_LIBRARY} PkgConfig::libhwy OpenMP::OpenMP_CXX)
target_include_directories(taut_cpu SYSTEM PRIVATE ${DNNL_INCLUDE_DIR})
if(TAUT_SANITIZE)
  # Unoptimised, the vector kernels and the reference's products take their tests many minutes.
  file(GLOB vector_kernels cpu/simd/*.cpp)
  set_property(SOURCE ${vector_kernels} base/elements.cpp ops/conv.cpp ops/matmul.cpp
    PROPERTY COMPILE_OPTIONS -O1)
endif()
taut_layer(cuda taut_backend ${CMAKE_DL_LIBS})
include(cuda/Embed.cmake)
set_property(SOURCE cuda/backend.cpp PROPERTY COMPILE_DEFINITIONS TAUT_VERSION="${PROJECT_VERSION}")
taut_layer(session taut_compile taut_report taut_cpu taut_cuda)
taut_layer(fit taut_session)
taut_layer(api taut_fit)
set_property(SOURCE api/version.cpp PROPERTY COMPILE_DEFINITIONS TAUT_VERSION="${PROJECT_VERSION}")

# What applications link: the public headers and their symbols, and none of the internal ones.
add_library(taut SHARED c/taut.cpp)
add_library(Taut::taut ALIAS taut)
target_include_directories(taut INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_compile_features(taut INTERFACE cxx_std_20)
target_link_libraries(taut PRIVATE taut_api)
# The linker would otherwise leave out whatever the C API does not call.
get_directory_property(layers BUILDSYSTEM_TARGETS)
list(FILTER layers INCLUDE REGEX ^taut_)
list(JOIN layers , layers)
set_property(TARGET taut PROPERTY LINK_LIBRARY_OVERRIDE WHOLE_ARCHIVE,${layers})
target_link_options(taut PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined)
set_target_properties(taut PROPERTIES
  # The sanitizers' runtime is linked into programs only, so the library would lack its symbols.
  EXCLUDE_FROM_ALL ${TAUT_SANITIZE}
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
