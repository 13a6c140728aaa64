find_package(CLI11 REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(taut_cli ${sources})
set_target_properties(taut_cli PROPERTIES
  OUTPUT_NAME taut RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
target_link_libraries(taut_cli PRIVATE Taut::taut CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json)
# The command spends its time in the library, and compiles much faster unoptimised.
target_compile_options(taut_cli PRIVATE -O0)
