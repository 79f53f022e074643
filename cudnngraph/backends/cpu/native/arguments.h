// The named arguments of one kernel.
#pragma once

#include <map>
#include <string>

#include "kernel.h"

namespace cg {

class Arguments : public std::map<std::string, Argument> {};

}  // namespace cg
