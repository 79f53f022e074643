#include "instruction_sets.h"

namespace cg {

// CMakeLists.txt compiles kernels/all.cpp once under each of these names.
extern const KernelSet baseline_float, baseline_double;
extern const KernelSet avx2_float, avx2_double;
extern const KernelSet avx512_float;

std::vector<InstructionSet> usable_instruction_sets() {
  std::vector<InstructionSet> sets;
#if defined(__x86_64__)
  [[maybe_unused]] const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#if !defined(CG_ONLY) || defined(CG_ONLY_AVX512)
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  if (avx2 && avx512) sets.push_back({"avx512", avx512_float, avx2_double});
#endif
#if !defined(CG_ONLY) || defined(CG_ONLY_AVX2)
  if (avx2) sets.push_back({"avx2", avx2_float, avx2_double});
#endif
#endif
#if defined(__aarch64__)
  sets.push_back({"neon", baseline_float, baseline_double});
#elif !defined(CG_ONLY) || defined(CG_ONLY_BASELINE)
  sets.push_back({"baseline", baseline_float, baseline_double});
#endif
  return sets;
}

bool has_bfloat16() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

}  // namespace cg
