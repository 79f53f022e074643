// One element of a training sample. graph/cropping.py defines it.
#pragma once

#include "random.h"

namespace cg {

enum Turn { kFlipY = 1, kFlipX = 2, kSwap = 4, kFlipZ = 8 };
enum Blind { kSighted, kHide, kMark };

// A sample's row is its Place, and then a Tone for each channel of each array.
struct Place {
  unsigned long long key;
  int start, turn, size[3], origin[3];
};

struct Tone {
  float gain, offset, noise, slope[3];
};

struct Cutting {
  const float* pages;
  const float* quantiles;
  const int* rows;
  const long long* shifts;  // and weights: the taps of the noise's kernel
  const float* weights;
  int taps, row_words, first_plane, first_tone, mirrors, blind, deviations, depth, height, width;
  double limit;
};

CG_INLINE int folded(int at, int size, bool mirrors) {
  if (unsigned(at) < unsigned(size)) return at;
  if (!mirrors) return at < 0 ? 0 : size - 1;
  const int within = (at < 0 ? -1 - at : at) % (2 * size);
  return within < size ? within : 2 * size - 1 - within;
}

CG_INLINE int stepped(int at, int by, int size) { return unsigned(at + by) < unsigned(size) ? at + by : at - by; }

// All that the elements of one channel of one sample share.
struct Cutter {
  const Cutting& of;
  Place place;
  Tone tone;
  int channel;
  unsigned long long noise_stream, hiding_stream;

  CG_METHOD Cutter(const Cutting& cutting, int sample, int channel) : of(cutting), channel(channel) {
    const Place* row = reinterpret_cast<const Place*>(of.rows + sample * of.row_words);
    place = *row;
    tone = reinterpret_cast<const Tone*>(row + 1)[of.first_tone + channel];
    noise_stream = stream_of(place.key, 0);
    hiding_stream = stream_of(place.key, 1);
  }

  CG_METHOD float operator()(int out_z, int out_y, int out_x) const {
    constexpr int kRadius = 2, kSide = 2 * kRadius + 1, kHiddenBelow = int(0.04 * 65536);
    const int down = place.turn & kSwap ? out_x : out_y, across = place.turn & kSwap ? out_y : out_x;
    const int z = place.turn & kFlipZ ? of.depth - 1 - out_z : out_z;
    const int y = place.turn & kFlipY ? of.height - 1 - down : down;
    const int x = place.turn & kFlipX ? of.width - 1 - across : across;
    const unsigned long long index = (z * 65536ull + y) * 65536 + x;
    int taken_y = y, taken_x = x;
    if (of.blind) {
      const unsigned long long bits = random_bits(hiding_stream, index);
      const bool hidden = bits >> 48 < kHiddenBelow;
      if (of.blind == kMark && !hidden) return 0;
      if (of.blind == kHide && hidden) {
        int neighbour = unsigned(bits) % (kSide * kSide - 1);
        neighbour += neighbour >= kSide * kSide / 2;
        taken_y = stepped(y, neighbour / kSide - kRadius, of.height);
        taken_x = stepped(x, neighbour % kSide - kRadius, of.width);
      }
    }
    const int* size = place.size;
    const int volume = size[0] * size[1] * size[2];
    const int line = folded(place.origin[0] + z, size[0], of.mirrors) * size[1] +
                     folded(place.origin[1] + taken_y, size[1], of.mirrors);
    const float* first = of.pages + (place.start + channel * volume + line * size[2] +
                                     folded(place.origin[2] + taken_x, size[2], of.mirrors));
    float value = first[of.first_plane * volume];
    if (of.taps) {
      const unsigned long long own = (static_cast<unsigned long long>(channel) << 48) + index;
      float noise = 0;
      for (int tap = 0; tap < of.taps; ++tap) {
        noise += of.weights[tap] * of.quantiles[random_bits(noise_stream, own + of.shifts[tap]) >> 48];
      }
      value += tone.noise * (of.deviations < 0 ? 1 : first[of.deviations * volume]) * noise;
    }
    value = tone.gain * value + tone.offset + (tone.slope[0] * z + tone.slope[1] * y + tone.slope[2] * x);
    const float limit = float(of.limit);
    return value != value ? 0 : value < -limit ? -limit : value > limit ? limit : value;
  }
};

}  // namespace cg
