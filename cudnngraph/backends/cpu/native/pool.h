// A few threads that help the caller run a program. They start on first use, sleep when idle, and survive fork.
#pragma once

#include <memory>

#include "program.h"

namespace cg {

class Pool {
 public:
  Pool();
  ~Pool();

  // One call at a time.
  void run(Program& program);
  void stop();

 private:
  struct Crew;
  std::unique_ptr<Crew> crew_;
};

}  // namespace cg
