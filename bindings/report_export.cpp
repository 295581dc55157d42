#include "report_export.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cmath>

#include "driver/report.h"

namespace nb = nanobind;

namespace fw {
namespace {

double seconds_of(double ns) { return ns * 1e-9; }

nb::dict to_dict(const Report::Provenance& from) {
  nb::dict entry;
  entry["operators"] = from.operators;
  entry["sources"] = from.sources;
  entry["modules"] = from.modules;
  entry["operations"] = from.operations;
  return entry;
}

nb::tuple key_of(Report::Site site) {
  return nb::make_tuple(reinterpret_cast<uintptr_t>(site.first), site.second);
}

nb::dict to_dict(const Origin& origin) {
  nb::dict entry;
  entry["operator"] = origin.op;
  entry["source"] = origin.source;
  entry["module"] = origin.module;
  entry["result"] = origin.result;
  entry["needs"] = origin.needs;
  return entry;
}

nb::dict to_dict(const Report::BufferEntry& buffer) {
  nb::dict entry = to_dict(buffer.from);
  entry["type"] = buffer.type;
  entry["bytes"] = buffer.bytes;
  entry["steps"] = std::vector{buffer.first_step, buffer.last_step};
  entry["is_input"] = buffer.is_input;
  entry["is_output"] = buffer.is_output;
  return entry;
}

nb::dict to_dict(const AccessSummary& access) {
  nb::dict entry;
  entry["argument"] = access.argument;
  entry["kind"] = std::array{"read", "write", "atomic"}[static_cast<size_t>(access.kind)];
  entry["index"] = access.index ? triton::describe(*access.index) : "unknown";
  entry["mask"] = describe(access.mask);
  nb::dict extents;
  for (const Expr axis : access.axes)
    extents[triton::describe(axis).c_str()] = triton::describe(axis->operands[0]);
  entry["extents"] = extents;
  entry["covers"] = access.covers;
  return entry;
}

template <class Entry>
nb::list to_list(const std::vector<Entry>& entries);

nb::dict to_dict(const Report::KernelEntry& kernel) {
  nb::dict entry = to_dict(kernel.from);
  entry["name"] = kernel.name;
  entry["device"] = kernel.device;
  entry["tiling"] = kernel.tiling;
  entry["launches"] = kernel.launches;
  entry["bytes"] = std::llround(kernel.estimate.bytes);
  entry["estimated_seconds"] = seconds_of(kernel.estimate.ns);
  entry["registers"] = kernel.registers;
  entry["spilled_bytes"] = kernel.spilled_bytes;
  entry["code"] = kernel.code;
  entry["site"] = key_of(kernel.site);
  if (kernel.accesses) entry["accesses"] = to_list(*kernel.accesses);
  return entry;
}

nb::dict to_dict(const Origin& origin, const std::string& reason) {
  nb::dict entry;
  entry["operator"] = origin.op;
  entry["source"] = origin.source;
  if (!reason.empty()) entry["reason"] = reason;
  return entry;
}

nb::dict to_dict(const Report::CallEntry& call) {
  nb::dict entry = to_dict(call.origin, call.reason);
  entry.update(to_dict(call.from));
  entry["estimated_seconds"] = seconds_of(call.ns);
  entry["site"] = key_of(call.site);
  return entry;
}

nb::dict to_dict(const Report::CollectiveEntry& sent) {
  const Timeline::Transfer& transfer = sent.transfer;
  nb::dict entry = to_dict(sent.from);
  entry["kind"] = name_of(sent.collective.kind);
  entry["group"] = sent.collective.group;
  entry["ranks"] = sent.collective.ranks;
  entry["tensors"] = sent.tensors;
  entry["bytes"] = std::llround(sent.bytes);
  entry["launches_beside"] = sent.launches_beside;
  entry["start_seconds"] = seconds_of(transfer.on_link.begin);
  entry["estimated_seconds"] = seconds_of(transfer.on_link.length());
  entry["exposed_seconds"] = seconds_of(transfer.exposed_ns);
  entry["hidden_seconds"] =
      seconds_of(std::max(0.0, transfer.on_link.length() - transfer.exposed_ns));
  return entry;
}

nb::dict to_dict(const Report::Step& step) {
  nb::dict entry;
  entry["list"] = step.entry.list;
  entry["place"] = step.entry.place;
  entry["needs"] = step.needs;
  entry["bytes_in_use"] = step.bytes_in_use;
  entry["chunk"] = step.chunk;
  entry["start_seconds"] = seconds_of(step.time.begin);
  entry["estimated_seconds"] = seconds_of(step.time.length());
  return entry;
}

nb::dict to_dict(const Report::UpdatedEntry& buffer) {
  nb::dict entry = to_dict(buffer.from);
  entry["bytes"] = buffer.bytes;
  entry["updates"] = buffer.updates;
  return entry;
}

nb::dict to_dict(const Report::RefusalEntry& refusal) {
  nb::dict entry;
  entry["kernels"] = std::vector{refusal.first, refusal.second};
  entry["reason"] = refusal.reason;
  entry["explanation"] = refusal.explanation;
  entry["estimated_seconds"] = seconds_of(refusal.ns);
  return entry;
}

nb::dict to_dict(const Report::PartitionEntry& partition) {
  nb::dict entry = to_dict(partition.from);
  entry["launches"] = partition.launches;
  entry["cuda_graphs"] = partition.cuda_graphs;
  entry["explanation"] = partition.explanation;
  return entry;
}

nb::dict to_dict(const Report::CutEntry& cut) {
  nb::dict entry = to_dict(cut.origin, cut.reason);
  entry["explanation"] = cut.explanation;
  return entry;
}

template <class Entry>
nb::list to_list(const std::vector<Entry>& entries) {
  nb::list items;
  for (const Entry& entry : entries) items.append(to_dict(entry));
  return items;
}

}  // namespace

nb::dict export_report(const Compilation& compilation) {
  const Report report = make_report(compilation);
  nb::dict seconds;
  for (const Stage& stage : compilation.stages) {
    const char* name = stage.name.c_str();
    seconds[name] = stage.seconds + (seconds.contains(name) ? nb::cast<double>(seconds[name]) : 0);
  }
  nb::dict graph;
  graph["operators"] = report.operators;
  graph["operations"] = to_list(report.operations);
  graph["buffers"] = to_list(report.buffers);
  graph["kernels"] = to_list(report.kernels);
  graph["library_calls"] = to_list(report.library_calls);
  graph["fallbacks"] = to_list(report.fallbacks);
  graph["collectives"] = to_list(report.collectives);
  graph["updated_buffers"] = to_list(report.updated_buffers);
  graph["timeline"] = to_list(report.timeline);
  graph["estimated_seconds"] = seconds_of(report.ns);
  graph["refusals"] = to_list(report.refusals);
  graph["partitions"] = to_list(report.partitions);
  graph["cuts"] = to_list(report.cuts);
  graph["peak_bytes"] = report.peak_bytes;
  graph["donated_bytes"] = report.donated_bytes;
  graph["output_bytes"] = report.output_bytes;
  graph["seconds"] = seconds;
  return graph;
}

}  // namespace fw
