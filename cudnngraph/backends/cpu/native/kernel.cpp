#include "kernel.h"

#include <stdexcept>

#include "arguments.h"

namespace cg {

Kernel::Kernel(const Arguments& arguments) : arguments_(&arguments) {}

Kernel::~Kernel() = default;

void Kernel::run_on(int, Index item) const { run(item); }

void Kernel::run(Index) const {}

Argument Kernel::arg(const char* name) const {
  const auto found = arguments_->find(name);
  if (found == arguments_->end()) throw std::invalid_argument(std::string("missing kernel argument: ") + name);
  return found->second;
}

}  // namespace cg
