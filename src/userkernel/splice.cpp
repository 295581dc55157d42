#include "userkernel/splice.h"

#include "support/containers.h"
#include "support/error.h"
#include "userkernel/site_writer.h"

namespace fw {
namespace {

using triton::Access;

// Replaces parts of a text, which are given as views of it.
class Edits {
 public:
  explicit Edits(std::string_view text) : text_(text) {}

  void replace(std::string_view part, std::string with) {
    if (part.empty()) throw triton::NotUnderstood("its head has a form that is new to Fusewire");
    edits_[part.data()] = {part.size(), std::move(with)};
  }

  [[nodiscard]] std::string applied() const {
    std::string out;
    const char* next = text_.data();
    for (const auto& [start, edit] : edits_) {
      out.append(next, start).append(edit.second);
      next = start + edit.first;
    }
    return out.append(next, text_.data() + text_.size());
  }

 private:
  std::string_view text_;
  std::map<const char*, std::pair<size_t, std::string>> edits_;
};

// Writes the attributes of all parameters, new ones among them.
void set_parameter_attributes(Edits& edits, const triton::Operation& function,
                              const std::vector<bool>& is_multiple) {
  const std::string_view given = function.attribute("arg_attrs");
  std::vector<std::string_view> all;
  if (!given.empty()) all = triton::items_of(given);
  all.resize(is_multiple.size(), "{}");
  for (size_t i = 0; i < all.size(); ++i) {
    if (is_multiple[i] && all[i] == "{}") all[i] = "{tt.divisibility = 16 : i32}";
  }
  const std::string list = cat("[", join(all, ", "), "]");
  if (!given.empty()) return edits.replace(given, list);
  const std::string_view first = function.attributes.at(0).name;
  edits.replace(first, cat("arg_attrs = ", list, ", ", first));
}

void extend_head(Edits& edits, const triton::Operation& function,
                 const triton::Additions& additions, const std::string& name) {
  const triton::Block& entry = function.regions[0][0];
  std::vector<triton::Tile> all;
  for (size_t i = 0; i < entry.arguments.size(); ++i) {
    const triton::Type& type = entry.argument_types[i];
    all.push_back({std::string(entry.arguments[i]), type.shape, std::string(type.element)});
  }
  for (const auto& added : additions.parameters) all.push_back(added.second);
  const auto declared = [](const triton::Tile& tile) { return cat(tile.name, ": ", tile.type()); };
  edits.replace(entry.header, cat(entry.label, "(", join(all, ", ", declared), "):"));
  edits.replace(function.attribute("function_type"),
                cat("(", join(all, ", ", std::mem_fn(&triton::Tile::type)), ") -> ()"));
  edits.replace(function.attribute("sym_name"), quote(name));
  set_parameter_attributes(edits, function, std::vector<bool>(all.size()));
}

bool splice_config(Inspection& inspection, const SplicePlan& plan, int config,
                   const std::string& name, Spliced& result) {
  Edits edits(inspection.kernel.configs[config].ir);
  triton::Additions additions{result.arguments, result.kernel.functions};
  AddedWork& work = result.work.emplace_back();
  work.programs = static_cast<double>(product(inspection.analysis(config).grid)->hint);
  for (const auto& prologue : plan.prologues) {
    for (const auto& site : inspection.sites(config, prologue.buffer, Access::Kind::Read)) {
      SiteWriter writer(inspection, config, site, additions, work);
      if (!writer.replace_load(prologue)) return false;
      edits.replace(site.access->op->text, writer.text());
    }
  }
  std::vector<BufferId> stored = plan.dropped;
  for (const auto& epilogue : plan.epilogues) push_unique(stored, epilogue.buffer);
  for (const BufferId buffer : stored) {
    for (const auto& site : inspection.sites(config, buffer, Access::Kind::Write)) {
      SiteWriter writer(inspection, config, site, additions, work);
      for (const auto& epilogue : plan.epilogues) {
        if (epilogue.buffer == buffer && !writer.follow_store(epilogue)) return false;
      }
      const bool is_dropped = contains(plan.dropped, buffer);
      if (is_dropped) writer.drop_store(buffer);
      const std::string_view own = site.access->op->text;
      edits.replace(own, cat(writer.text(), is_dropped ? "" : own));
    }
  }
  extend_head(edits, inspection.module(config).kernel(), additions, name);
  KernelConfig& changed = result.kernel.configs[config];
  changed.ir = edits.applied();
  for (const auto& added : additions.parameters) changed.parameters.push_back(added.first);
  return true;
}

}  // namespace

bool is_pointwise(const Loop& loop, const std::vector<ValueId>& roots,
                  const std::vector<Buffer>& buffers) {
  const std::vector<bool> needed = loop.needed_by(roots);
  for (ValueId id = 0; id < loop.size(); ++id) {
    const Op& op = loop.ops[id];
    const bool is_elsewhere = op.is_access() && buffers[op.buffer].device != loop.device;
    if (needed[id] && (op.combines_axes() || op.is(OpKind::CheckIndex) || op.is(OpKind::Assert) ||
                       op.is_scatter() || op.in_bits || is_elsewhere))
      return false;
  }
  return true;
}

std::optional<Spliced> splice(Inspection& inspection, const SplicePlan& plan,
                              const std::string& name) {
  Spliced result{inspection.kernel, inspection.arguments, {}, !plan.prologues.empty()};
  for (Argument& argument : result.arguments) {
    const BufferId id = argument.view.buffer;
    const bool is_computed =
        !inspection.may_change(id) &&
        std::ranges::count(plan.prologues, id, &SplicePlan::Prologue::buffer) > 0;
    if ((is_computed || contains(plan.dropped, id)) && !plan.homes.contains(id)) argument = {};
  }
  result.kernel.is_spliced = plan.changes_code();
  if (plan.changes_code()) result.kernel.name = name;
  for (int config = 0; plan.changes_code() && config < inspection.configs(); ++config) {
    if (!splice_config(inspection, plan, config, name, result)) return std::nullopt;
  }
  for (Argument& argument : result.arguments) {
    if (const auto home = plan.homes.find(argument.view.buffer); home != plan.homes.end())
      argument.view.buffer = home->second;
  }
  return result;
}

std::string with_multiples(const KernelConfig& config, const std::vector<int64_t>& values) {
  std::vector<bool> is_multiple;
  for (const Parameter& parameter : config.parameters) {
    const bool is_address_or_size =
        parameter.kind == Parameter::Kind::Pointer ||
        (parameter.kind == Parameter::Kind::Number && is_integer(parameter.dtype));
    is_multiple.push_back(is_address_or_size && parameter.is_specialized &&
                          values[parameter.place] % kSpecialMultiple == 0);
  }
  Edits edits(config.ir);
  set_parameter_attributes(edits, triton::parse(config.ir).kernel(), is_multiple);
  return edits.applied();
}

}  // namespace fw
