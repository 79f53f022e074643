// Training samples, cut from whole pages.
#pragma once

#include "../../../kernels/crop.h"
#include "simd.h"

namespace cg {
namespace {

// An item is a chunk of the lines of one channel of one sample.
template <class Stored>
struct Crop : Kernel {
  using Kernel::Kernel;
  Cutting cutting = {arg("pages"),      arg("quantiles"), arg("rows"),      arg("shifts"),
                     arg("weights"),    arg("taps"),      arg("row_words"), arg("first_plane"),
                     arg("first_tone"), arg("mirrors"),   arg("blind"),     arg("deviations"),
                     arg("depth"),      arg("height"),    arg("width"),     arg("limit")};
  Index channels = arg("channels"), chunk = arg("chunk"), chunks = arg("chunks");
  Stored* y = arg("y");

  void run(Index item) const override {
    const Cutting of = cutting;  // a copy, which no write to y can change
    const Index plane = item / chunks, lines = of.depth * of.height, first = item % chunks * chunk;
    const Cutter element(of, int(plane / channels), int(plane % channels));
    for (Index line = first; line < smaller(first + chunk, lines); ++line) {
      Stored* const to = y + (plane * lines + line) * of.width;
      const int out_z = int(line / of.height), out_y = int(line % of.height);
      for (int x = 0; x < of.width; ++x) to[x] = Stored(element(out_z, out_y, x));
    }
  }
};

}  // namespace
}  // namespace cg
