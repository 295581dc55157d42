#include "userkernel/inspection.h"

#include "support/containers.h"
#include "support/error.h"

namespace fw {
namespace {

using triton::Access;

bool is_stored_later(const Inspection::Site& load, const Inspection::Site& store) {
  const auto is_implied = [&](Expr term) { return contains(load.access->mask.terms, term); };
  // Accesses are kept in the order of the text, and equal extents make equal axes.
  return load.index == store.index && load.access < store.access &&
         load.access->extents == store.access->extents &&
         std::ranges::all_of(store.access->mask.terms, is_implied);
}

}  // namespace

Inspection::Inspection(const UserKernel& kernel, std::vector<Argument> arguments,
                       const std::vector<Buffer>& buffers, Assumptions assumptions)
    : kernel(kernel),
      buffers(buffers),
      arguments(std::move(arguments)),
      assumptions(std::move(assumptions)) {
  modules_.reserve(kernel.configs.size());
  try {
    for (const KernelConfig& config : kernel.configs) {
      if (config.ir.empty()) throw triton::NotUnderstood("Triton's front end did not give its IR");
      modules_.push_back(triton::parse(config.ir));
      analyses_.push_back(analyse(modules_.back(), config, this->arguments, this->assumptions));
    }
  } catch (const triton::NotUnderstood& error) {
    fault_ = error.what();
  } catch (const Error&) {
    // An Expr refuses to overflow.
    fault_ = "its index arithmetic is too large to follow";
  }
  if (!fault_.empty()) analyses_.clear();
}

std::vector<Inspection::Site> Inspection::sites(int config, BufferId buffer,
                                                Access::Kind kind) const {
  std::vector<Site> found;
  for (const Access& access : analyses_[config].accesses) {
    const View& view = arguments[access.place].view;
    if (view.buffer != buffer || access.kind != kind) continue;
    const bool is_known = access.index && access.type().bytes() == size_of(buffers[buffer].dtype);
    found.push_back(
        {&access, is_known ? std::optional(*access.index + view.offset) : std::nullopt});
  }
  return found;
}

bool Inspection::has(BufferId buffer, Access::Kind kind) const {
  for (int config = 0; config < configs(); ++config) {
    if (!sites(config, buffer, kind).empty()) return true;
  }
  return false;
}

bool Inspection::may_change(BufferId buffer) const {
  return has(buffer, Access::Kind::Write) || has(buffer, Access::Kind::Atomic);
}

bool Inspection::can_replace(BufferId buffer, Access::Kind kind) const {
  for (int config = 0; config < configs(); ++config) {
    for (const auto& [access, index] : sites(config, buffer, kind)) {
      if (!index || !access->is_replaceable() || access->type().is_pointer()) return false;
    }
  }
  return true;
}

bool Inspection::covers(BufferId buffer) {
  const auto [known, is_new] = covered_.emplace(buffer, false);
  const Layout& layout = buffers[buffer].layout;
  if (!is_new || has(buffer, Access::Kind::Atomic) || !layout.is_dense()) return known->second;
  Assumptions tried = assumptions;
  for (int config = 0; config < configs(); ++config) {
    std::vector<triton::PlacedStore> stores;
    for (const auto& [access, index] : sites(config, buffer, Access::Kind::Write)) {
      if (!index) return false;
      stores.push_back({access, *index});
    }
    if (!write_each_element_once(stores, layout.numel(), tried)) return false;
  }
  assumptions = std::move(tried);
  return known->second = true;
}

bool Inspection::reads_only_old_values(BufferId buffer) const {
  for (int config = 0; config < configs(); ++config) {
    const auto stores = sites(config, buffer, Access::Kind::Write);
    for (const Site& load : sites(config, buffer, Access::Kind::Read)) {
      const auto follows = [&](const Site& store) { return is_stored_later(load, store); };
      if (std::ranges::none_of(stores, follows)) return false;
    }
  }
  return true;
}

std::vector<AccessSummary> summarise(Inspection& inspection) {
  std::vector<AccessSummary> lines;
  if (!inspection.fault().empty()) return lines;
  for (const Access& access : inspection.analysis(0).accesses) {
    std::vector<Expr> axes;
    for (int axis = 0; axis < triton::kAxes; ++axis) {
      if (access.extents[axis] != 1) axes.push_back(Expr::axis(axis, access.extents[axis]));
    }
    const BufferId buffer = inspection.arguments[access.place].view.buffer;
    lines.push_back({inspection.kernel.argument_names[access.place], access.kind, access.index,
                     access.mask, std::move(axes),
                     access.kind == Access::Kind::Write && inspection.covers(buffer)});
  }
  return lines;
}

}  // namespace fw
