# The plug-in, which is the only part of Taut that links NVIDIA's libraries.
find_package(CUDAToolkit 13 REQUIRED)
find_library(CUDNN_LIBRARY cudnn REQUIRED HINTS ${CUDAToolkit_LIBRARY_DIR})
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h REQUIRED)

# These parts need no GPU, so the tests' simulator uses them too.
add_library(nvidia_offline STATIC compiler.cpp dnn.cpp)
target_include_directories(nvidia_offline PUBLIC ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_include_directories(nvidia_offline SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})
target_compile_definitions(nvidia_offline PUBLIC TAUT_VERSION="${PROJECT_VERSION}"
  PRIVATE CUDNN_FRONTEND_SKIP_JSON_LIB)
target_link_libraries(nvidia_offline PUBLIC fmt::fmt CUDA::cudart CUDA::nvrtc ${CUDNN_LIBRARY})

add_library(nvidia_plug_in MODULE blas.cpp gpu.cpp)
target_link_libraries(nvidia_plug_in PRIVATE nvidia_offline CUDA::cublasLt)
# Without the driver's library among its needs, the plug-in can say itself that there is no driver.
target_link_options(nvidia_plug_in PRIVATE LINKER:--no-undefined LINKER:--gc-sections)
set_target_properties(nvidia_offline nvidia_plug_in PROPERTIES
  CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
set_target_properties(nvidia_plug_in PROPERTIES OUTPUT_NAME taut_cuda INSTALL_RPATH_USE_LINK_PATH ON
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
install(TARGETS nvidia_plug_in LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR} COMPONENT runtime)
set_target_properties(taut PROPERTIES BUILD_RPATH $ORIGIN INSTALL_RPATH $ORIGIN)
