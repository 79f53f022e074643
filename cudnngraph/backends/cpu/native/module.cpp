// The Python face of the extension. It takes raw addresses, so only the cpu back end may call it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>

#include <stdexcept>

#include "arguments.h"
#include "instruction_sets.h"
#include "pool.h"

namespace nb = nanobind;

namespace cg {
namespace {

// Gives the kernel's address.
Index add_launch(Program& program, const KernelSet& kernels, const std::string& name, Index items, nb::dict given) {
  Arguments arguments;
  for (auto [key, value] : given) {
    const Index integer = nb::isinstance<nb::float_>(value) ? 0 : nb::cast<Index>(value);
    arguments[nb::cast<std::string>(key)] = {integer, nb::cast<double>(value)};
  }
  std::unique_ptr<Kernel> kernel(kernels.make(name.c_str(), arguments));
  if (!kernel) throw std::invalid_argument("no such kernel: " + name);
  const Index address = reinterpret_cast<Index>(kernel.get());
  program.add(std::move(kernel), items);
  return address;
}

nb::list tile_shapes(const KernelSet& kernels) {
  nb::list shapes;
  for (int index = 0; index < kernels.tile_shape_count; ++index) {
    const TileShape& shape = kernels.tile_shapes[index];
    shapes.append(nb::make_tuple(shape.fold, shape.depth, shape.vectors, int(shape.product)));
  }
  return shapes;
}

nb::dict instruction_sets() {
  nb::dict sets;
  for (const InstructionSet& set : usable_instruction_sets()) {
    sets[set.name.c_str()] = nb::make_tuple(KernelSet(set.float32), KernelSet(set.float64));
  }
  return sets;
}

}  // namespace
}  // namespace cg

NB_MODULE(_native, m) {
  using namespace cg;
  nb::set_leak_warnings(false);  // a daemon thread or a traceback may hold a network at exit
  nb::class_<KernelSet>(m, "KernelSet")
      .def_ro("lanes", &KernelSet::lanes)
      .def_ro("block", &KernelSet::block)
      .def("tile_shapes", &tile_shapes);
  nb::class_<Program>(m, "Program")
      .def(nb::init<int>())
      .def("add", &add_launch)
      .def_prop_ro("address", [](const Program& self) { return reinterpret_cast<Index>(&self); });
  nb::class_<Pool>(m, "Pool")
      .def(nb::init<>())
      .def("run", &Pool::run, nb::call_guard<nb::gil_scoped_release>())
      .def("stop", &Pool::stop);
  m.def("instruction_sets", &instruction_sets);
  m.def("has_bfloat16", &has_bfloat16);
}
