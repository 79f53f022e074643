#include "common.cuh"

// Keeps the device busy while the host enqueues what is to be timed.
KERNEL hold(int cycles) {
  const long long start = clock64();
  while (clock64() - start < cycles) {
  }
}
