cmake_minimum_required(VERSION 3.18)
project(cudnngraph LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

set(CUDNNGRAPH_ONLY "" CACHE STRING "For checks: compile only what baseline, avx2 or avx512 runs")
set(CUDNNGRAPH_OPTIMIZE "" CACHE STRING "For checks: another level of optimisation for the kernels")

set(NATIVE cudnngraph/backends/cpu/native)

# One source, compiled for several instruction sets and element types. The extension chooses at run time.
function(add_kernels name real)
  cmake_parse_arguments(PARSE_ARGV 2 ARG "" "" "RUN_BY;OPTIONS")
  if(CUDNNGRAPH_ONLY AND NOT CUDNNGRAPH_ONLY IN_LIST ARG_RUN_BY)
    return()
  endif()
  add_library(${name}_${real} OBJECT ${NATIVE}/kernels/all.cpp)
  target_compile_definitions(${name}_${real} PRIVATE CG_REAL=${real} CG_KERNEL_SET=${name}_${real})
  target_compile_options(${name}_${real} PRIVATE
    ${ARG_OPTIONS} ${CUDNNGRAPH_OPTIMIZE} -ffp-contract=fast -fno-math-errno -Wall -Wno-psabi)
  set(KERNELS ${KERNELS} ${name}_${real} PARENT_SCOPE)
endfunction()

# float32 gets the time that it takes to compile. float64, and x86 without AVX2, are rare and get compact builds.
set(FULL -O2 -ftree-vectorize)
set(COMPACT -O1 -DCG_COMPACT)
set(AVX2 -mavx2 -mfma)
set(AVX512 -mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma)

# The longest come first, so that no core is left idle at the end.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_kernels(avx512 float RUN_BY avx512 OPTIONS ${FULL} ${AVX512})
  add_kernels(avx2 float RUN_BY avx2 OPTIONS ${FULL} ${AVX2})
  add_kernels(avx2 double RUN_BY avx2 avx512 OPTIONS ${COMPACT} ${AVX2})
  add_kernels(baseline float RUN_BY baseline OPTIONS ${COMPACT})
else()
  add_kernels(baseline float RUN_BY baseline OPTIONS ${FULL})
endif()
add_kernels(baseline double RUN_BY baseline OPTIONS ${COMPACT})

nanobind_add_module(_native STABLE_ABI NOMINSIZE NOSTRIP
  ${NATIVE}/module.cpp ${NATIVE}/instruction_sets.cpp ${NATIVE}/kernel.cpp ${NATIVE}/pool.cpp ${NATIVE}/program.cpp)
target_link_libraries(_native PRIVATE ${KERNELS} Threads::Threads)
target_compile_options(_native PRIVATE -O2)
if(CUDNNGRAPH_ONLY)
  string(TOUPPER ${CUDNNGRAPH_ONLY} only)
  target_compile_definitions(_native PRIVATE CG_ONLY CG_ONLY_${only})
endif()

# nanobind's own library, which it names by its settings. A step goes through it once, so its speed does not count.
get_directory_property(nanobind_library BUILDSYSTEM_TARGETS)
list(FILTER nanobind_library INCLUDE REGEX "^nanobind-static")
target_compile_options(${nanobind_library} PRIVATE -O0)
set_target_properties(_native ${nanobind_library} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

install(TARGETS _native LIBRARY DESTINATION cudnngraph/backends/cpu)
