#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>

namespace cg {

struct Pool::Crew {
  // Long enough to span the Python between two training steps, since waking a thread costs as much.
  static constexpr std::chrono::microseconds kSpin{1000};

  const pid_t process = getpid();
  std::vector<std::thread> threads;
  int avoided_core = -1;
  std::atomic<Program*> program{nullptr};
  std::atomic<unsigned> round{0};
  std::atomic<int> working{0};
  std::atomic<bool> stopping{false};
  std::mutex mutex;
  std::condition_variable wake;

  ~Crew() {
    stopping = true;
    start_round();
    for (std::thread& thread : threads) thread.join();
  }

  // Linux tends to wake a thread on its waker's core, and may take many steps to move it. So the threads may use
  // any core that the caller may, but for the one that it is on.
  void avoid_callers_core() {
#if defined(__linux__)
    const int core = sched_getcpu();
    cpu_set_t cores;
    if (core == avoided_core || core < 0 || sched_getaffinity(0, sizeof(cores), &cores) != 0) return;
    avoided_core = core;
    if (CPU_COUNT(&cores) > static_cast<int>(threads.size())) CPU_CLR(core, &cores);
    for (std::thread& thread : threads) pthread_setaffinity_np(thread.native_handle(), sizeof(cores), &cores);
#endif
  }

  void start_round() {
    const std::lock_guard<std::mutex> lock(mutex);
    ++round;
    wake.notify_all();
  }

  void await_round_after(unsigned seen) {
    const auto deadline = std::chrono::steady_clock::now() + kSpin;
    for (int turns = 0; round == seen && std::chrono::steady_clock::now() < deadline;) relax(turns);
    if (round != seen) return;
    std::unique_lock<std::mutex> lock(mutex);
    wake.wait(lock, [&] { return round != seen; });
  }

  void serve(int thread) {
    for (unsigned seen = round; !stopping; seen = round) {
      ++working;  // before looking, so that `run` cannot return while this holds the program
      if (Program* current = program; current && thread < current->threads()) current->work(thread);
      --working;
      await_round_after(seen);
    }
  }
};

Pool::Pool() = default;

Pool::~Pool() { stop(); }

void Pool::stop() {
  // After a fork the threads are gone and the mutex may be held: the crew can only be abandoned.
  if (crew_ && crew_->process != getpid()) static_cast<void>(crew_.release());
  crew_.reset();
}

void Pool::run(Program& program) {
  if (crew_ && crew_->process != getpid()) stop();
  if (!crew_) crew_ = std::make_unique<Crew>();
  Crew& crew = *crew_;
  for (int thread = crew.threads.size() + 1; thread < program.threads(); ++thread) {
    crew.threads.emplace_back(&Crew::serve, &crew, thread);
    crew.avoided_core = -1;
  }
  crew.avoid_callers_core();
  program.rewind();
  crew.program = &program;
  crew.start_round();
  program.work(0);
  crew.program = nullptr;
  for (int turns = 0; crew.working;) relax(turns);
}

}  // namespace cg
