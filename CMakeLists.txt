cmake_minimum_required(VERSION 3.22)
project(fusewire LANGUAGES CXX)

option(FUSEWIRE_TESTS "Build the C++ tests, and add the tests' platforms to the module" OFF)
option(FUSEWIRE_SANITIZE "Check memory accesses and undefined behaviour at run time" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")

if(FUSEWIRE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O0 -g1 -D_GLIBCXX_ASSERTIONS")
  add_compile_options(-fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

find_package(Threads REQUIRED)
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
             ${SKBUILD_SABI_COMPONENT})
include(cmake/embed.cmake)

file(GLOB_RECURSE core_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER core_sources EXCLUDE REGEX "_main.cpp$")
file(GLOB preludes CONFIGURE_DEPENDS src/codegen/prelude/*.h src/codegen/*/prelude/*.h)
embed_files("${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp" "${CMAKE_CURRENT_SOURCE_DIR}/src/codegen"
            ${preludes})

file(GLOB_RECURSE product CONFIGURE_DEPENDS src/*.cpp src/*.h bindings/*.cpp bindings/*.h python/*.py)
add_custom_command(OUTPUT version.cpp DEPENDS ${product} VERBATIM
                   COMMAND "${CMAKE_COMMAND}" -DOUTPUT=version.cpp "-DROOT=${CMAKE_CURRENT_SOURCE_DIR}"
                           -P "${CMAKE_CURRENT_SOURCE_DIR}/cmake/digest.cmake")

add_library(fusewire_core STATIC ${core_sources} "${CMAKE_CURRENT_BINARY_DIR}/embedded.cpp"
                                 "${CMAKE_CURRENT_BINARY_DIR}/version.cpp")
target_include_directories(fusewire_core PUBLIC src)
# Build requirements bring the headers of the libraries that are loaded at run time.
foreach(package_and_folder nvidia-cuda-runtime-cu12:nvidia/cuda_runtime/include
        nvidia-cuda-nvrtc-cu12:nvidia/cuda_nvrtc/include apache-tvm-ffi:tvm_ffi/include)
  string(REPLACE ":" ";" where ${package_and_folder})
  execute_process(COMMAND "${Python_EXECUTABLE}" -c "import importlib.metadata as m, sys
print(m.distribution(sys.argv[1]).locate_file(sys.argv[2]))" ${where}
                  OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE folder COMMAND_ERROR_IS_FATAL ANY)
  target_include_directories(fusewire_core SYSTEM PUBLIC "${folder}")
endforeach()
# Constants are folded with this compiler's arithmetic, which must round as the kernels do.
target_compile_options(fusewire_core PUBLIC -Wall -Wextra -ffp-contract=off)
target_link_libraries(fusewire_core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})

# These take over a third of the time of a build.
target_precompile_headers(fusewire_core PRIVATE <algorithm> <array> <cmath> <functional> <map> <memory>
                          <mutex> <optional> <set> <span> <string> <unordered_map> <variant> <vector>
                          src/ir/program.h src/support/containers.h src/support/error.h)

execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir
                OUTPUT_STRIP_TRAILING_WHITESPACE OUTPUT_VARIABLE nanobind_ROOT)
find_package(nanobind CONFIG REQUIRED)
file(GLOB binding_sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core STABLE_ABI NOMINSIZE NOSTRIP NB_SUPPRESS_WARNINGS NB_DOMAIN fusewire ${binding_sources})
target_link_libraries(_core PRIVATE fusewire_core)
add_executable(nvrtc-worker src/jit/nvrtc_worker_main.cpp)
target_link_libraries(nvrtc-worker PRIVATE fusewire_core)
install(TARGETS _core nvrtc-worker DESTINATION fusewire)

if(FUSEWIRE_TESTS)
  file(GLOB test_platforms CONFIGURE_DEPENDS tests/platforms/*.cpp)
  target_sources(_core PRIVATE ${test_platforms})
  target_compile_definitions(_core PRIVATE FUSEWIRE_TESTS)

  find_package(GTest QUIET)
  if(NOT GTest_FOUND)
    include(FetchContent)
    set(INSTALL_GTEST OFF)
    FetchContent_Declare(googletest GIT_REPOSITORY https://github.com/google/googletest.git
                         GIT_TAG v1.15.2 GIT_SHALLOW ON)
    FetchContent_MakeAvailable(googletest)
  endif()
  file(GLOB test_sources CONFIGURE_DEPENDS tests/cpp/*.cpp)
  add_executable(fusewire_tests EXCLUDE_FROM_ALL ${test_sources})
  target_link_libraries(fusewire_tests PRIVATE fusewire_core GTest::gtest_main)
  target_compile_definitions(fusewire_tests PRIVATE
                             FW_TESTS_FOLDER="${CMAKE_CURRENT_SOURCE_DIR}/tests/cpp")
endif()

add_executable(fusewire_scheduling EXCLUDE_FROM_ALL benchmarks/scheduling.cpp)
target_link_libraries(fusewire_scheduling PRIVATE fusewire_core)
