// The builds of the kernels, and which of them this processor can run.
#pragma once

#include <string>
#include <vector>

#include "kernel.h"

namespace cg {

struct InstructionSet {
  std::string name;
  const KernelSet& float32;
  const KernelSet& float64;
};

// Best first.
std::vector<InstructionSet> usable_instruction_sets();

// Whether the avx512 kernels can multiply pairs of bfloat16.
bool has_bfloat16();

}  // namespace cg
