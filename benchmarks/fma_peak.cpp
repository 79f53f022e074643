// Prints the float32 GFLOP/s of independent multiply-adds on as many threads as its argument says.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
constexpr int kChains = 12, kSteps = 4'000'000;

typedef float Vector __attribute__((vector_size(kLanes * sizeof(float))));

volatile float one = 1, sink;

void multiply_and_add() {
  const Vector factor = Vector{} + one, term = factor * 1e-9f;
  Vector sums[kChains];
  for (Vector& sum : sums) sum = Vector{} + one;
  for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (int chain = 0; chain < kChains; ++chain) sums[chain] = sums[chain] * factor + term;
  }
  for (const Vector& sum : sums) {
    for (int lane = 0; lane < kLanes; ++lane) sink = sum[lane];
  }
}

int main(int, char** arguments) {
  const int count = std::atoi(arguments[1]);
  double best = 0;
  for (int round = 0; round < 100; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::thread> threads;
    for (int thread = 1; thread < count; ++thread) threads.emplace_back(multiply_and_add);
    multiply_and_add();
    for (std::thread& thread : threads) thread.join();
    const std::chrono::duration<double> seconds = std::chrono::steady_clock::now() - start;
    best = std::max(best, 2e-9 * kLanes * kChains * kSteps * count / seconds.count());
  }
  std::printf("%.1f\n", best);
}
