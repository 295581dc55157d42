#include "userkernel/sum_order.h"

#include "support/containers.h"

namespace fw {
namespace {

// The layouts of tiles that decide an order of summing, read from IR that has layouts.
class SumLayouts {
 public:
  explicit SumLayouts(std::string_view ir) {
    while (ir.starts_with('#')) {
      const std::string_view line = ir.substr(0, ir.find('\n'));
      definitions_[line.substr(0, line.find(' '))] = line.substr(line.find(' ') + 1);
      ir.remove_prefix(std::min(ir.size(), line.size() + 1));
    }
    for (const triton::Operation& function : triton::parse(ir).functions) visit(function);
  }

  std::vector<std::string> found;

 private:
  [[nodiscard]] std::string spelled_out(std::string_view text) const {
    const size_t start = text.find('#');
    if (start == std::string_view::npos) return std::string(text);
    const size_t end = std::min(text.find_first_of(",>}< ", start), text.size());
    const std::string_view name = text.substr(start, end - start);
    const auto known = definitions_.find(name);
    return cat(text.substr(0, start),
               known == definitions_.end() ? std::string(name) : spelled_out(known->second),
               spelled_out(text.substr(end)));
  }

  void visit(const triton::Operation& op) {
    // Such a reshape leaves each element with the thread that has it.
    const bool is_ordered = triton::is_ordered_sum(op) || !op.attribute("allow_reorder").empty();
    for (const triton::Type& type : op.operand_types) {
      if (is_ordered || (op.name.ends_with("dot") && is_permuted(type)))
        found.push_back(spelled_out(type.element));
    }
    for (const triton::Region& region : op.regions) {
      for (const triton::Block& block : region) {
        for (const triton::Operation& inner : block.operations) visit(inner);
      }
    }
  }

  // A thread that holds more than one word of a matmul's operand takes its terms out of order.
  static bool is_permuted(const triton::Type& type) {
    constexpr std::string_view kWidth = "kWidth = ";
    const size_t at = type.element.find(kWidth);
    return at != std::string_view::npos &&
           triton::leading_integer(type.element.substr(at + kWidth.size())).value_or(0) *
                   type.bytes() >
               4;
  }

  std::map<std::string_view, std::string_view> definitions_;
};

}  // namespace

bool keeps_order_of_sums(const Inspection& original, const Spliced& spliced) try {
  const auto layouts = [&](int config, const UserKernel& kernel,
                           const std::vector<Argument>& given) {
    const std::string ir =
        with_multiples(kernel.configs[config], traced_values(given, original.buffers));
    return SumLayouts(kernel.compiler->with_layouts(config, ir)).found;
  };
  for (int config = 0; spliced.kernel.is_spliced && config < original.configs(); ++config) {
    const triton::Analysis& analysis = original.analysis(config);
    if ((analysis.has_ordered_sums || (analysis.has_matmuls && spliced.has_prologue)) &&
        layouts(config, original.kernel, original.arguments) !=
            layouts(config, spliced.kernel, spliced.arguments))
      return false;
  }
  return true;
} catch (const triton::NotUnderstood&) {
  return false;
}

}  // namespace fw
