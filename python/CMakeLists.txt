find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED HINTS ${Python_SITELIB}/nanobind/cmake)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_native PRIVATE Taut::taut)

# The build tree holds the whole package, so that PYTHONPATH=<build>/python imports it.
set(package ${CMAKE_CURRENT_BINARY_DIR}/taut)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
set(source ${CMAKE_CURRENT_SOURCE_DIR}/taut)
file(GLOB_RECURSE modules RELATIVE ${source} CONFIGURE_DEPENDS taut/*.py taut/*.pyi taut/py.typed)
foreach(module ${modules})
  cmake_path(GET module PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${source}/${module} ${package}/${module} SYMBOLIC)
endforeach()

nanobind_add_stub(_native_stub
  MODULE _native OUTPUT ${package}/_native.pyi PYTHON_PATH ${package} DEPENDS _native)

# A wheel's package folder is the prefix, so the library and the command lie inside it.
set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/${CMAKE_INSTALL_LIBDIR})
install(TARGETS _native LIBRARY DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
install(FILES ${package}/_native.pyi DESTINATION . COMPONENT python EXCLUDE_FROM_ALL)
