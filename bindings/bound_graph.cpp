#include "bound_graph.h"

#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "driver/compile.h"
#include "python_host.h"
#include "runtime/executor/executor.h"
#include "runtime/executor/routines.h"
#include "support/disk_cache.h"

namespace nb = nanobind;

namespace fw {
namespace {

std::vector<Ref> refs_to(const nb::list& objects) {
  std::vector<Ref> refs;
  refs.reserve(objects.size());
  for (const nb::handle object : objects) refs.push_back(to_ref(nb::borrow(object)));
  return refs;
}

// A compiled graph, in AOTAutograd's boxed convention: a call empties its list of inputs.
struct BoundGraph {
  std::shared_ptr<Compilation> compilation;
  std::unique_ptr<Host> host;
  nb::object pass_on_cache_news;
  std::vector<int> output_places;  // These index the program's outputs, which have no repeats.
  bool checks_preconditions = false;
  int64_t calls = 0;

  nb::list call(nb::list arguments) {  // NOLINT(*-unnecessary-value-param)
    std::vector<Ref> inputs = refs_to(arguments);
    arguments.clear();
    const Preconditions& preconditions = compilation->preconditions;
    if (!preconditions.tensors.empty() && preconditions.tensors.back().place >= count(inputs))
      fail("the compiled graph takes more than ", inputs.size(), " inputs");
    announce(inputs);
    if (checks_preconditions) check_preconditions(preconditions, inputs, *host);
    const auto distinct = execute(compilation->executable, *host, std::move(inputs));
    if (disk_cache::has_events()) pass_on_cache_news();
    nb::list outputs;
    for (const int place : output_places)
      outputs.append(nb::handle(static_cast<PyObject*>(distinct[place].get())));
    return outputs;
  }

  // Announcing an input takes half a microsecond, and one that is only read would at worst be
  // copied. So those are announced only in the first calls.
  void announce(const std::vector<Ref>& inputs) {
    constexpr int kFirstCalls = 8;
    const bool is_early = calls++ < kFirstCalls;
    for (const bool is_written : {false, true}) {
      for (const Preconditions::Tensor& input : compilation->preconditions.tensors) {
        if (input.is_mutated == is_written && (is_written || is_early))
          host->announce_input(inputs[input.place].get(), is_written);
      }
    }
  }
};

// A graph's own program, or a body of its control flow.
struct BoundProgram {
  std::shared_ptr<BoundGraph> graph;
  const Executable* executable;

  [[nodiscard]] nb::tuple run(const Routine& routine, std::vector<int64_t> symbols,
                              const nb::list& given) const {
    nb::list results;
    for (Ref& result : run_routine(*executable, routine, *graph->host, symbols, refs_to(given)))
      results.append(from_ref(std::move(result)));
    return nb::make_tuple(symbols, results);
  }
};

void bind_routines(nb::module_& module) {
  nb::class_<Routine>(module, "Routine")
      .def_prop_ro("kind", [](const Routine& routine) { return static_cast<int>(routine.kind); })
      .def_ro("name", &Routine::name)
      .def_ro("takes", &Routine::takes)
      .def_ro("gives", &Routine::gives)
      .def_ro("bodies", &Routine::bodies);
  nb::class_<BoundProgram>(module, "BoundProgram")
      .def("__init__",
           [](BoundProgram* self, std::shared_ptr<BoundGraph> graph) {
             const Executable* executable = &graph->compilation->executable;
             new (self) BoundProgram{std::move(graph), executable};
           })
      .def("body",
           [](const BoundProgram& self, int place) {
             return BoundProgram{self.graph, &self.executable->bodies.at(place)};
           })
      .def("routines", [](const BoundProgram& self) { return routines_of(*self.executable); })
      .def("inputs",
           [](const BoundProgram& self) {
             const Program& program = self.executable->program;
             return program.inputs.size() - program.constants.size();
           })
      .def("outputs",
           [](const BoundProgram& self) { return self.executable->program.outputs.size(); })
      .def("has_symbols", [](const BoundProgram& self) { return self.executable->symbols > 0; })
      .def("run", &BoundProgram::run);
}

}  // namespace

void bind_execution(nb::module_& module) {
  nb::class_<BoundGraph>(module, "BoundGraph", nb::dynamic_attr())
      .def("__init__",
           [](BoundGraph* self, std::shared_ptr<Compilation> compilation, nb::handle services,
              nb::list table, std::vector<int> output_places) {
             new (self)
                 BoundGraph{std::move(compilation), make_python_host(services, std::move(table)),
                            services.attr("pass_on_cache_news"), std::move(output_places)};
           })
      .def_ro("output_places", &BoundGraph::output_places)
      .def_rw("checks_preconditions", &BoundGraph::checks_preconditions)
      .def("__call__", &BoundGraph::call);
  bind_routines(module);
}

}  // namespace fw
