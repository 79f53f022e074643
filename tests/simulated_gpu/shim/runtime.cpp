// Runs a grid, one thread at a time.
//
// A fibre runs a block's threads in a plain loop. Only when one of them waits at a barrier does another
// fibre take up the rest, so a kernel without barriers costs one switch a block.

#include <setjmp.h>
#include <signal.h>
#include <ucontext.h>

#include <iterator>

#include "launch.h"

namespace {

using sim::Scope;

struct Fibre {
  jmp_buf resume;  // not swapcontext, which makes a system call at each switch
  bool started;
  bool waiting;
  Scope scope;
  alignas(64) char stack[128 << 10];
};

Fibre fibres[sim::kMostThreads];
Fibre* current;
jmp_buf scheduler;
sigjmp_buf on_fault;
sim::Launch launch;
void (*run_threads)(sim::Launch*);

void yield() {
  if (!_setjmp(current->resume)) _longjmp(scheduler, 1);
}

void wait_for(Scope scope) {
  current->waiting = true;
  current->scope = scope;
  yield();
}

void fibre_main() {
  for (;;) {
    run_threads(&launch);
    yield();
  }
}

void switch_to(Fibre& fibre) {
  current = &fibre;
  fibre.waiting = false;
  if (_setjmp(scheduler)) return;
  if (fibre.started) _longjmp(fibre.resume, 1);
  fibre.started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = fibre.stack;
  context.uc_stack.ss_size = sizeof fibre.stack;
  makecontext(&context, fibre_main, 0);
  setcontext(&context);
}

// Resumes, once, each fibre that waits in this scope. Returns whether there was any.
bool release(Scope scope, unsigned fibre_count) {
  bool any = false;
  for (Fibre* fibre = fibres; fibre < fibres + fibre_count; ++fibre) {
    if (fibre->waiting && fibre->scope == scope) {
      any = true;
      switch_to(*fibre);
    }
  }
  return any;
}

void run_block() {
  unsigned fibre_count = 0;
  launch.next_thread = 0;
  while (launch.next_thread < launch.thread_count) switch_to(fibres[fibre_count++]);
  while (release(Scope::kWarp, fibre_count) || release(Scope::kBlock, fibre_count)) {
  }
}

void run_grid() {
  launch.thread_count = 0;
  for (unsigned z = 0; z < launch.block.z; ++z)
    for (unsigned y = 0; y < launch.block.y; ++y)
      for (unsigned x = 0; x < launch.block.x; ++x) launch.thread_indices[launch.thread_count++] = {x, y, z};
  // Backwards, to expose a kernel that counts on block 0 going first.
  for (unsigned z = launch.grid.z; z--;)
    for (unsigned y = launch.grid.y; y--;)
      for (unsigned x = launch.grid.x; x--;) {
        launch.block_index = {x, y, z};
        run_block();
      }
}

}  // namespace

// Returns 0, or the signal that stopped the kernel.
extern "C" __attribute__((visibility("default"))) int sim_launch(void (*body)(sim::Launch*), const uint3* shape,
                                                                 void** arguments) {
  run_threads = body;
  launch.grid = shape[0];
  launch.block = shape[1];
  launch.arguments = arguments;
  launch.wait = wait_for;

  constexpr int kFaults[] = {SIGSEGV, SIGBUS, SIGILL, SIGTRAP, SIGFPE};
  static struct sigaction previous[std::size(kFaults)];
  struct sigaction action = {};
  action.sa_handler = [](int signal) { siglongjmp(on_fault, signal); };
  for (unsigned i = 0; i < std::size(kFaults); ++i) sigaction(kFaults[i], &action, &previous[i]);

  const int fault = sigsetjmp(on_fault, true);
  if (fault) {
    for (Fibre& fibre : fibres) fibre.started = fibre.waiting = false;
  } else {
    run_grid();
  }
  for (unsigned i = 0; i < std::size(kFaults); ++i) sigaction(kFaults[i], &previous[i], nullptr);
  return fault;
}
