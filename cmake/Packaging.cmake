# What `cmake --install` and CPack put where.
include(CMakePackageConfigHelpers)

# A wheel cannot hold the links that a version brings. Elsewhere, each minor version has its own
# name, since the options' structs grow.
if(NOT SKBUILD)
  set_target_properties(taut PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
set_target_properties(taut PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS taut EXPORT TautTargets LIBRARY COMPONENT runtime NAMELINK_COMPONENT development)

if(TAUT_BUILD_CLI)
  file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(taut_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS taut_cli COMPONENT runtime)
endif()

set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME development)
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/taut RENAME copyright)

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Taut)
install(EXPORT TautTargets NAMESPACE Taut:: FILE TautConfig.cmake DESTINATION ${config_folder})
write_basic_package_version_file(TautConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/TautConfigVersion.cmake DESTINATION ${config_folder})

# Relative to the file itself, so that it holds for whatever prefix the installation is given.
file(RELATIVE_PATH lib_to_include ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/taut.pc.in taut.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/taut.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

# A project that adds this one has packages of its own.
if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME taut)
set(CPACK_PACKAGE_CONTACT "The Taut project" CACHE STRING "The maintainer that a .deb names")
set(CPACK_PACKAGE_DESCRIPTION "The library, its C and C++ headers, and the taut command.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
