// What the kernels share with the rest of the extension.
//
// The kernels are compiled once for each instruction set and element type. Everything here is therefore either
// defined out of line or always inlined: the linker would keep any one build's copy of an inline function.
#pragma once

#include <cstdint>

namespace cg {

using Index = std::int64_t;

class Arguments;
class Program;

// Runs every item of a program on the calling thread.
void run_alone(const Program& program);

// A number or an address from Python, which becomes whatever it initialises.
struct Argument {
  Index integer;
  double real;

  template <class T>
  __attribute__((always_inline)) operator T*() const {
    return reinterpret_cast<T*>(integer);
  }
  template <class T>
  __attribute__((always_inline)) operator T() const {
    return T(0.5) == T(0) ? T(integer) : T(real);
  }
};

// A loop cut into items, which may run in any order and on any thread.
// A kernel names its arguments where it declares its members: `const Real* x = arg("x");`.
class Kernel {
 public:
  explicit Kernel(const Arguments& arguments);
  virtual ~Kernel();
  // Override one of the two; the first if the kernel has scratch memory for each thread.
  virtual void run_on(int thread, Index item) const;
  virtual void run(Index item) const;

 protected:
  Argument arg(const char* name) const;  // only while constructing

 private:
  const Arguments* arguments_;
};

// What a lane multiplies: one number, or a pair of bfloat16 (kernels/bfloat16.h).
enum class Product { kPlain, kPairs, kEmulatedPairs };

// A register tile of the convolution kernels; kernels/tiles.h explains the terms.
struct TileShape {
  int fold, depth, vectors;
  Product product = Product::kPlain;
};

// The kernels for one instruction set and element type.
struct KernelSet {
  int lanes;  // elements in a register
  int block;  // channels that are stored together
  const TileShape* tile_shapes;
  int tile_shape_count;
  Kernel* (*make)(const char* name, const Arguments& arguments);  // null for an unknown name
};

}  // namespace cg
