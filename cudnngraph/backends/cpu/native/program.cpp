#include "program.h"

#include <thread>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace cg {
namespace {

// Denormals are many times slower on some processors. They count as zero inside the kernels, and only there.
class FlushedDenormals {
#if defined(__x86_64__)
 public:
  FlushedDenormals() : saved_(_mm_getcsr()) { _mm_setcsr(saved_ | 0x8040); }
  ~FlushedDenormals() { _mm_setcsr(saved_); }

 private:
  unsigned saved_;
#endif
};

}  // namespace

void relax(int& turns) {
  constexpr int kPatience = 2000;
  if (turns >= kPatience) return std::this_thread::yield();
  ++turns;
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  __asm__ __volatile__("isb");
#endif
}

void run_alone(const Program& program) {
  for (const Program::Launch& launch : program.launches_) {
    for (Index item = 0; item < launch.items; ++item) launch.kernel->run_on(0, item);
  }
}

void Program::add(std::unique_ptr<Kernel> kernel, Index items) {
  launches_.push_back({std::move(kernel), items, std::make_unique<Counter[]>(threads_ + 1)});
}

void Program::rewind() {
  for (Launch& launch : launches_) {
    for (int thread = 0; thread < threads_; ++thread) {
      launch.counters[thread].value.store(share_start(launch, thread), std::memory_order_relaxed);
    }
    launch.counters[threads_].value.store(0, std::memory_order_relaxed);
  }
}

void Program::work(int thread) {
  [[maybe_unused]] const FlushedDenormals flushed;
  for (Launch& launch : launches_) {
    // A thread starts on its own share, which its cache is likeliest to hold, and then helps with the others.
    Index finished = 0;
    for (int turn = 0; turn < threads_; ++turn) {
      const int owner = (thread + turn) % threads_;
      const Index end = share_start(launch, owner + 1);
      std::atomic<Index>& next = launch.counters[owner].value;
      while (next.load(std::memory_order_relaxed) < end) {
        const Index item = next.fetch_add(1, std::memory_order_relaxed);
        if (item >= end) break;
        launch.kernel->run_on(thread, item);
        ++finished;
      }
    }
    std::atomic<Index>& done = launch.counters[threads_].value;
    if (finished) done.fetch_add(finished, std::memory_order_release);
    for (int turns = 0; done.load(std::memory_order_acquire) < launch.items;) relax(turns);
  }
}

}  // namespace cg
