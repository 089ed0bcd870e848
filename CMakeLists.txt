# Builds the CPU kernels: one library per instruction set from the same sources, and a small one
# that tells which of them the processor can run. On Linux it also builds the launcher of the CUDA
# kernels. Python loads them with ctypes.
cmake_minimum_required(VERSION 3.20)
project(jaxpool LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_CXX_FLAGS_RELEASE -O2)
add_compile_options(-Wall -Wextra -ffp-contract=fast)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64)$")
  set(instruction_sets avx512 avx2)
  set(avx2_flags -mavx2 -mfma)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512vl -mavx512bw -mavx512dq)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  set(instruction_sets neon)
else()
  message(FATAL_ERROR "jaxpool has no kernels for ${CMAKE_SYSTEM_PROCESSOR}")
endif()

set(folder ${PROJECT_SOURCE_DIR}/jaxpool/_backends/cpu)
file(GLOB sources CONFIGURE_DEPENDS ${folder}/src/*/*.cc)
if(JAXPOOL_THREADS)
  list(TRANSFORM sources REPLACE ".*/runtime/threads.cc" ${JAXPOOL_THREADS})
endif()
include_directories(${folder}/src)
find_package(Threads REQUIRED)
foreach(set IN LISTS instruction_sets)
  add_library(kernels-${set} OBJECT ${sources})
  target_compile_options(kernels-${set} PRIVATE ${${set}_flags})
  target_link_libraries(kernels-${set} PUBLIC Threads::Threads)
  set_target_properties(kernels-${set} PROPERTIES POSITION_INDEPENDENT_CODE ON)
endforeach()

option(JAXPOOL_NATIVE_TESTS "Build tests/native instead of the libraries" OFF)
if(JAXPOOL_NATIVE_TESTS)
  enable_testing()
  add_subdirectory(tests/native)
  return()
endif()

find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import jaxlib; print(jaxlib.__path__[0], end='')"
  OUTPUT_VARIABLE jaxlib)
include_directories(${folder}/..)
include_directories(SYSTEM ${jaxlib}/include)
add_library(handlers OBJECT ${folder}/src/ffi.cc)
set_target_properties(handlers PROPERTIES POSITION_INDEPENDENT_CODE ON)

add_library(jaxpool-processor MODULE ${folder}/src/processor.cc)
foreach(set IN LISTS instruction_sets)
  add_library(jaxpool-${set} MODULE)
  target_link_libraries(jaxpool-${set} PRIVATE handlers kernels-${set})
endforeach()

# An editable install imports the package from the source tree, so the libraries go there.
set(destination jaxpool/_backends)
if(SKBUILD_STATE STREQUAL "editable")
  set(destination ${PROJECT_SOURCE_DIR}/${destination})
endif()
function(ship name backend)
  # The dot keeps tools that list a package's modules from taking these for extensions.
  set_target_properties(jaxpool-${name} PROPERTIES OUTPUT_NAME jaxpool.${name})
  install(TARGETS jaxpool-${name} LIBRARY DESTINATION ${destination}/${backend})
endfunction()
foreach(name IN ITEMS processor ${instruction_sets})
  ship(${name} cpu)
endforeach()

if(CMAKE_SYSTEM_NAME STREQUAL "Linux")
  add_library(jaxpool-launcher MODULE ${folder}/../cuda/launcher.cc)
  target_link_libraries(jaxpool-launcher PRIVATE ${CMAKE_DL_LIBS})
  ship(launcher cuda)
endif()
