// Training samples, cut from whole pages.
#include "common.cuh"
#include "crop.h"

template <class Stored>
DEVICE void cut(const cg::Cutting& cutting, Extent size, Divisor channels, Stored* y, int count) {
  for_each(count, [&](int i) {
    Point out = size.locate(i);
    const int channel = channels.take(out.sample);
    y[i] = Stored(cg::Cutter(cutting, out.sample, channel)(out.at[0], out.at[1], out.at[2]));
  });
}

KERNEL crop(cg::Cutting cutting, Extent size, Divisor channels, T* y, int count) {
  cut(cutting, size, channels, y, count);
}

KERNEL crop_labels(cg::Cutting cutting, Extent size, Divisor channels, int* y, int count) {
  cut(cutting, size, channels, y, count);
}
