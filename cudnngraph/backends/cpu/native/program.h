// Kernels that run one after another, each shared out among the threads.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "kernel.h"

namespace cg {

class Program {
 public:
  explicit Program(int threads) : threads_(threads) {}
  Program(const Program&) = delete;

  void add(std::unique_ptr<Kernel> kernel, Index items);
  int threads() const { return threads_; }

  // Call `rewind` once, then `work` from any of the threads. `work` returns when the whole program is done, and
  // needs no other thread to turn up.
  void rewind();
  void work(int thread);

 private:
  friend void run_alone(const Program& program);

  struct alignas(64) Counter {  // a cache line each
    std::atomic<Index> value;
  };
  struct Launch {
    std::unique_ptr<Kernel> kernel;
    Index items;
    std::unique_ptr<Counter[]> counters;  // the next item of each thread's share, then the number done
  };

  Index share_start(const Launch& launch, int thread) const {
    return (launch.items * thread + threads_ - 1) / threads_;
  }

  int threads_;
  std::vector<Launch> launches_;
};

// One turn of a busy wait, which gives way to other threads once it has gone on for long.
void relax(int& turns);

}  // namespace cg
