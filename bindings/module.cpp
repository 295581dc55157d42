// fusewire._core. Nothing in it is public; python/fusewire/_core.pyi describes it.

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bound_graph.h"
#include "bracket.h"
#include "driver/text_programs.h"
#include "graph_import.h"
#include "ir/parser.h"
#include "jit/nvrtc.h"
#include "lower/lower.h"
#include "lower/storage_offsets.h"
#include "python_host.h"
#include "report_export.h"
#include "support/cancellation.h"
#include "support/disk_cache.h"
#include "support/error.h"
#include "support/float_environment.h"
#include "support/version.h"
#include "triton_bridge.h"

namespace nb = nanobind;

namespace fw {
namespace {

Options::Value option_from(nb::handle given) {
  Options::Value value{{}, nb::repr(given).c_str()};
  if (nb::isinstance<nb::bool_>(given)) {
    value.meaning = nb::cast<bool>(given);
  } else if (double number = 0; nb::try_cast(given, number)) {
    value.meaning = number;
  } else if (std::vector<double> numbers; nb::try_cast(given, numbers)) {
    value.meaning = std::move(numbers);
  }
  return value;
}

std::optional<int64_t> most_bytes_to_bucket(const Options& options, nb::handle given, bool is_gpu) {
  if (!options.communication.buckets) return std::nullopt;
  const Collective collective = import_collective(given);
  return options.communication.link_for(collective, is_gpu ? 0 : kCpu)
      .most_bytes_to_bucket(collective);
}

Options make_options(const std::string& mode, const nb::dict& given, bool allows_tf32) {
  Options options;
  options.allows_tf32 = allows_tf32;
  options.set_mode(mode);
  for (const auto [name, value] : given) options.set(nb::str(name).c_str(), option_from(value));
  return options;
}

std::shared_ptr<Compilation> compile_graph(nb::handle graph, nb::handle kernels,
                                           const Options& options, std::shared_ptr<Platform> cpu,
                                           std::shared_ptr<Platform> gpu, bool keep_text,
                                           const std::string& digest, nb::handle check,
                                           decltype(Platforms::unlike) unlike) {
  const AtenGraph imported = import_graph(graph);
  const UserKernels user_kernels = import_user_kernels(kernels);
  const Platforms platforms{{std::move(cpu), std::move(gpu), std::move(unlike)}};
  std::shared_ptr<Compilation> made;
  run_without_gil(
      [&] {
        made = std::make_shared<Compilation>(
            compile(imported, user_kernels, options, platforms, keep_text, digest));
      },
      check);
  return made;
}

void bind_partition(nb::module_& module) {
  using Saved = Partition::Saved;
  using Temporary = Partition::Temporary;
  nb::class_<Saved>(module, "Saved")
      .def_ro("value", &Saved::value)
      .def_ro("is_saved_by_eager", &Saved::is_saved_by_eager)
      .def_ro("in_bits", &Saved::in_bits)
      .def_ro("order", &Saved::order)
      .def_prop_ro("narrowed", [](const Saved& saved) {
        return std::string(saved.narrowed ? name_of(*saved.narrowed) : "");
      });
  nb::class_<Temporary>(module, "Temporary")
      .def_ro("node", &Temporary::node)
      .def_ro("ordinal", &Temporary::ordinal)
      .def_ro("sizes", &Temporary::sizes)
      .def_prop_ro("dtype", [](const Temporary& kept) { return std::string(name_of(kept.dtype)); });
  nb::class_<EarlyGradients>(module, "EarlyGradients")
      .def_ro("tangent", &EarlyGradients::tangent)
      .def_ro("values", &EarlyGradients::values);
  nb::class_<Partition>(module, "Partition")
      .def_ro("early", &Partition::early)
      .def_ro("recomputed", &Partition::recomputed)
      .def_ro("saved", &Partition::saved)
      .def_ro("temporaries", &Partition::temporaries);
  module.def(
      "partition",
      [](nb::handle joint, const Options& options, std::shared_ptr<Platform> cpu,
         std::shared_ptr<Platform> gpu) {
        const Platforms platforms{{std::move(cpu), std::move(gpu)}};
        const JointGraph imported = import_joint_graph(joint);
        Partition found;
        run_without_gil([&] {
          const DefaultFloatEnvironment environment;
          found = partition(imported, platforms.targets(), lowering_settings(options, platforms),
                            options.fusion ? options.chunk_bytes : INT64_MAX);
        });
        return found;
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

void bind_platforms(nb::module_& module) {
  nb::class_<Target>(module, "Target")
      .def_ro("sms", &Target::sms)
      .def_ro("bytes_per_ns", &Target::bytes_per_ns)
      .def_ro("cache_bytes", &Target::cache_bytes)
      .def_prop_ro("architecture", [](const Target& target) { return target.architecture.sm; })
      .def("text", &Target::text)
      .def("factors",
           [](const Target& target) {
             nb::dict factors;
             for (const auto& [name, member] : CostFactors::fields())
               factors[std::string(name).c_str()] = target.*member;
             return factors;
           })
      .def_static("cpu", &Target::cpu)
      .def_static("gpu", &Target::gpu)
      .def_static("card_names", &Target::card_names)
      .def_static("card", [](const std::string& name) { return Target::card(name); })
      .def_static("of_gpu", &target_of_gpu);
  nb::class_<Platform>(module, "Platform")
      .def_prop_ro("target", &Platform::target)
      .def_static("cpu", &make_cpu_platform)
      .def_static("cuda", &make_cuda_platform)
      .def_static("source",
                  [](const Target& target) { return std::make_shared<Platform>(target); });
}

std::string text_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
nb::bytes bytes_of(const std::string& text) { return nb::bytes(text.data(), text.size()); }

void bind_cache(nb::module_& module) {
  using namespace disk_cache;
  module.def("configure_cache", [](bool is_on, const nb::bytes& imports) {
    configure({is_on, text_of(imports)});
  });
  module.def("load_trace", [](const std::string& key) {
    const auto stored = load(Namespace::Traces, key);
    return stored ? nb::object(bytes_of(*stored)) : nb::none();
  });
  module.def("store_trace", [](const std::string& key, const nb::bytes& value) {
    store(Namespace::Traces, key, text_of(value));
  });
  module.def("clear_cache", &clear);
  module.def("start_bundle", &start_bundle);
  module.def("finish_bundle", [] {
    nb::dict entries;
    for (const Artifact& entry : finish_bundle())
      entries[entry.name.c_str()] = bytes_of(entry.contents);
    return entries;
  });
  module.def("supply_bundle", [](const nb::dict& entries) {
    std::vector<Artifact> bundle;
    for (const auto& [name, file] : entries)
      bundle.push_back({nb::cast<std::string>(name), text_of(nb::cast<nb::bytes>(file))});
    supply(std::move(bundle));
  });
  module.def("release", [] { return std::string(source_digest()); });
  module.def("cache_contents", [] {
    const Contents found = contents();
    nb::list namespaces;
    for (const auto& [name, entries, bytes] : found.namespaces)
      namespaces.append(nb::make_tuple(name, entries, bytes));
    return nb::make_tuple(bytes_of(found.folder), found.limit, namespaces);
  });
  module.def("take_cache_news", [] {
    const Events events = take_events();
    nb::list used;
    for (const Artifact& artifact : events.used)
      used.append(nb::make_tuple(artifact.name, bytes_of(artifact.contents)));
    return nb::make_tuple(used, events.warnings);
  });
}

void bind_text_programs(nb::module_& module) {
  nb::class_<Program>(module, "Program")
      .def_static("read", [](const std::string& text) { return read_program(text); })
      .def("estimates", [](const Program& program, const Target& gpu, const nb::dict& given) {
        CostFactors factors;
        for (const auto& [name, member] : CostFactors::fields())
          factors.*member = nb::cast<double>(given[std::string(name).c_str()]);
        return estimates_of(program, gpu, factors);
      });
  module.def("stage_of_text", [](const nb::bytes& text, const std::string& stage, const Target& cpu,
                                 const Target& gpu, const Options& options) {
    const std::string given = text_of(text);
    std::string made;
    run_without_gil([&] { made = stage_of_text(given, stage, {cpu, gpu}, options); });
    return made;
  });
  module.def(
      "compile_text",
      [](const nb::bytes& text, const Options& options, std::shared_ptr<Platform> cpu,
         std::shared_ptr<Platform> gpu) {
        const Program program = read_program(text_of(text));
        for (const Node& node : program.nodes) {
          if (node.loop() == nullptr)
            fail("only loops can be run from text, not the call ", quote(node.call()->name));
          if (node.loop()->device != kCpu && !gpu)
            fail("the program needs a GPU, and there is none");
        }
        return std::make_shared<Compilation>(
            compile_program(program, options, {{std::move(cpu), std::move(gpu)}}));
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg().none());
}

void bind_compiler(nb::module_& module) {
  nb::enum_<Options::Saving>(module, "Saving")
      .value("NO", Options::Saving::No)
      .value("IS_BEING_SAVED", Options::Saving::IsBeingSaved)
      .value("WAS_SAVED", Options::Saving::WasSaved);
  nb::class_<Options>(module, "Options")
      .def_static("names", &Options::names)
      .def_rw("saving", &Options::saving)
      .def_static("parse", &make_options, nb::arg("mode"), nb::arg("options"),
                  nb::arg("allows_tf32") = false)
      .def_ro("autotune", &Options::autotune)
      .def_ro("eager_random", &Options::eager_random)
      .def_ro("generate_attention", &Options::generate_attention)
      .def("most_bytes_to_bucket", &most_bytes_to_bucket)
      .def("text", &Options::text);
  module.attr("DROPOUT_MULTIPLIERS") =
      std::vector(kDropoutMultipliers.begin(), kDropoutMultipliers.end());
  nb::class_<Arrangement>(module, "Arrangement")
      .def_ro("order", &Arrangement::order)
      .def_ro("padding", &Arrangement::padding);
  nb::class_<Compilation>(module, "Compilation")
      .def("report", &export_report)
      .def_ro("output_arrangements", &Compilation::output_arrangements)
      .def_ro("donated_outputs", &Compilation::donated_outputs)
      .def_prop_ro("has_preconditions",
                   [](const Compilation& made) { return made.preconditions.can_fail(); })
      .def("printed", [](const Compilation& compilation) {
        std::vector<std::tuple<std::string, std::string, std::string>> texts;
        for (const auto& [stage, pass, text] : compilation.printed)
          texts.emplace_back(stage, pass, text);
        return texts;
      });
  module.def("compile", &compile_graph, nb::arg(), nb::arg(), nb::arg(), nb::arg(),
             nb::arg().none(), nb::arg(), nb::arg(), nb::arg(), nb::arg("unlike") = nb::dict());
  module.def("activity", &activity);
  module.def("load_nvrtc",
             [](const std::vector<std::string>& files) { return Nvrtc(files).identity(); });
  module.def("inherits_storage", &inherits_storage);
  module.def("library_operators", &library_operators);
  module.def("lowered_operators", &lowered_operators);
}

}  // namespace
// tests/platforms defines this.
void bind_test_platforms(nb::module_& module);

}  // namespace fw

NB_MODULE(_core, module) {  // NOLINT(*-unnecessary-value-param)
  // PyTorch's caches keep compiled graphs alive until the process ends.
  nb::set_leak_warnings(false);
  const nb::exception<fw::Error> error(module, "Error", PyExc_RuntimeError);
  const nb::exception<fw::InternalError> fault(module, "InternalError", PyExc_RuntimeError);
  const nb::exception<fw::UnsuitableInputs> unsuitable(module, "UnsuitableInputs", error);
  fw::bind_bracket(module);
  fw::bind_platforms(module);
  fw::bind_cache(module);
  fw::bind_compiler(module);
  fw::bind_text_programs(module);
  fw::bind_execution(module);
  fw::bind_partition(module);
#ifdef FUSEWIRE_TESTS
  fw::bind_test_platforms(module);
#endif
}
