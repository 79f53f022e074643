// Every kernel, for the element type CG_REAL and the instruction set that this is compiled for, as CG_KERNEL_SET.
#include "copies.h"
#include "crops.h"
#include "depthwise.h"
#include "direct.h"
#include "folds.h"
#include "masks.h"
#include "optimizers.h"
#include "products.h"
#include "sampling.h"
#include "slices.h"
#include "staging.h"
#include "weights.h"
#include "winograd.h"

namespace cg {
namespace {

template <class Concrete>
Kernel* create(const Arguments& arguments) {
  return new Concrete(arguments);
}

struct Entry {
  const char* name;
  Kernel* (*create)(const Arguments&);
};

#define CG_ROW(name) {#name, Formula<formula::name<Wide>>::create},
#define CG_ROWS(name) CG_ROW(name) CG_ROW(name##_gradient)

// clang-format off
constexpr Entry kKernels[] = {
    {"Copy", create<Copy>},
    {"Crop float32", create<Crop<float>>},
    {"Crop float64", create<Crop<double>>},
    {"Crop int32", create<Crop<std::int32_t>>},
    {"Slices", create<Slices>},
    {"Splice", create<Splice>},
    {"Rearrange", create<Rearrange<false>>},
    {"RearrangeFlat", create<Rearrange<true>>},
    {"MatMul 1", create<MatMul<1>>},
    {"MatMul 2", create<MatMul<2>>},
    {"PairChannels", create<PairChannels>},
    {"PairSamples", create<PairSamples>},
    {"DepthwiseGather", create<DepthwiseGather>},
    {"DepthwiseCorrelate", create<DepthwiseCorrelate>},
    {"Gather", create<Gather>},
    {"Correlate", create<Correlate>},
    {"WinogradFilters", create<WinogradFilters>},
    {"WinogradGather", create<WinogradGather>},
    {"WinogradCorrelate", create<WinogradCorrelate>},
    {"FlagTiles", create<FlagTiles>},
    {"ListTiles", create<ListTiles>},
    {"ClearInactive", create<ClearInactive>},
    {"SpreadMask", create<SpreadMask>},
    {"PackWeights", create<PackWeights<Real>>},
    {"PackRoundedWeights", create<PackWeights<std::uint16_t>>},
    {"SumCopies", create<SumCopies>},
    {"UnpackGradients", create<UnpackGradients>},
    {"Walk", create<Walk>},
    {"Fetch", create<Fetch<Real>>},
    {"FetchLabels", create<Fetch<std::int32_t>>},
    {"Deliver", create<Deliver>},
    {"Draw", create<Draw>},
    {"FoldPositions SUM", create<FoldPositions<kSum>>},
    {"FoldPositions MAX", create<FoldPositions<kMax>>},
    {"FoldPositions MOMENTS", create<FoldPositions<kMoments>>},
    {"FoldChannels SUM", create<FoldChannels<kSum>>},
    {"FoldChannels MAX", create<FoldChannels<kMax>>},
    {"Totals", create<Totals>},
    {"Resample", create<Resample>},
    {"MaxPool", create<MaxPool>},
    {"MaxPoolGradient", create<MaxPoolGradient>},
    {"GradientNorm", create<GradientNorm>},
    {"PrepareUpdate", create<PrepareUpdate>},
    {"Update", create<Update>},
    {"Average", create<Average>},
    CG_FORMULAS(CG_ROW) CG_LOSSES(CG_ROW) CG_ACTIVATIONS(CG_ROWS) CG_ARITHMETIC(CG_ROW) CG_FUNCTIONS(CG_ROWS)
};
// clang-format on

Kernel* make(const char* name, const Arguments& arguments) {
  for (const Entry& entry : kKernels) {
    if (__builtin_strcmp(entry.name, name) == 0) return entry.create(arguments);
  }
  return nullptr;
}

}  // namespace

extern const KernelSet CG_KERNEL_SET;
const KernelSet CG_KERNEL_SET = {kLanes, kBlock, kTileShapes.shapes, kTileShapes.count, make};

}  // namespace cg
