#pragma once

#include <unordered_map>

#include "lower/lowering.h"
#include "support/error.h"

namespace fw {

// Thrown by a rule that does not cover its operator's arguments. PyTorch then runs the operator.
class Declined : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

inline void decline_unless(bool covered, const char* reason) {
  if (!covered) throw Declined(reason);
}

// One operator being lowered. `arg` is the index of an argument in its schema.
class Site {
 public:
  using Element = std::function<Value(Body&, const Position&)>;

  Site(Lowering& lowering, const AtenNode& node) : lowering_(lowering), node_(node) {}

  [[nodiscard]] Lowering& lowering() const { return lowering_; }
  [[nodiscard]] const AtenNode& node() const { return node_; }
  [[nodiscard]] const std::string& name() const { return node_.origin.op; }
  [[nodiscard]] DeviceId device() const;
  [[nodiscard]] bool on_cpu() const { return device() == kCpu; }

  [[nodiscard]] const AtenArgument& argument(int arg) const;
  [[nodiscard]] bool has(int arg) const;
  [[nodiscard]] bool is_tensor(int arg) const;
  [[nodiscard]] Tensor tensor(int arg) const { return tensor_of(argument(arg)); }
  [[nodiscard]] Tensor tensor_of(const AtenArgument& argument) const;
  [[nodiscard]] std::vector<Tensor> tensors(int arg) const;
  [[nodiscard]] Expr size(int arg) const { return size_of(argument(arg)); }
  // A single size counts as a list of one.
  [[nodiscard]] std::vector<Expr> sizes(int arg) const;
  [[nodiscard]] int64_t integer(int arg) const;
  [[nodiscard]] std::vector<int64_t> integers(int arg) const;
  [[nodiscard]] bool flag(int arg) const { return has(arg) && integer(arg) != 0; }
  // Gives the argument if it is a number that is known at compile time.
  [[nodiscard]] std::optional<double> literal(int arg) const;
  [[nodiscard]] double real(int arg) const;
  [[nodiscard]] std::string text(int arg) const { return argument(arg).literal.text; }
  [[nodiscard]] int dim(int arg, int rank) const { return wrap_dim(integer(arg), rank); }
  static int wrap_dim(int64_t dim, int rank);

  // Gives a number or an element of a tensor, converted to `type`.
  Value operand(Body& body, int arg, const Position& at, DType type) const;

  // Declines a known number beyond the range of `type`. Whether eager raises, wraps or overflows
  // then depends on the operator, the device and the release.
  void require_fitting(int arg, DType type) const;
  // Pinned memory is the allocator's business, and ours hands out none.
  void require_unpinned() const;
  // An operator calls this if its result has a copy of its first argument's whole storage.
  void inherit_storage() const;

  [[nodiscard]] bool wants(int result) const;
  [[nodiscard]] const AtenValue& result(int index = 0) const;
  void give(int result, Tensor tensor) const;
  // Allocates a result, for the rule to store to.
  [[nodiscard]] Tensor output(int result = 0) const;
  [[nodiscard]] Layout layout_for(int result) const;
  [[nodiscard]] Tensor temporary(DType type, std::vector<Expr> sizes) const;
  // Makes a temporary that holds element(position) at each position.
  [[nodiscard]] Tensor computed(DType type, std::vector<Expr> sizes, const Element& element) const;
  [[nodiscard]] Tensor filled(DType type, std::vector<Expr> sizes, double number) const;

  bool loop(const std::vector<Expr>& sizes,
            const Lowering::Fill& fill) const;  // NOLINT(*nodiscard)
  // Stores element(position) at each position of `target`.
  void fill(const Tensor& target, const Element& element) const;
  void compute(const Element& element) const { fill(output(), element); }

 private:
  [[nodiscard]] Expr size_of(const AtenArgument& argument) const;

  Lowering& lowering_;
  const AtenNode& node_;
};

using Rule = std::function<void(const Site&)>;

// Rules by operator name: "max.dim" for one overload, "max" for the others. "aten." is implied.
class Rules {
 public:
  static const Rules& all();

  // `names` is separated by spaces.
  void add(std::string_view names, const Rule& rule);
  [[nodiscard]] const Rule* find(const std::string& op) const;
  [[nodiscard]] std::vector<std::string> names() const;

 private:
  std::unordered_map<std::string, Rule> rules_;
};

void lower_user_kernel(Lowering& lowering, const AtenNode& node);

// Each of these adds the rules in one file of ops/.
void add_activation_rules(Rules& rules);
void add_arithmetic_rules(Rules& rules);
void add_assert_rules(Rules& rules);
void add_attention_dropout_rules(Rules& rules);
void add_attention_rules(Rules& rules);
void add_convolution_rules(Rules& rules);
void add_bag_rules(Rules& rules);
void add_complex_rules(Rules& rules);
void add_creation_rules(Rules& rules);
void add_distance_rules(Rules& rules);
void add_embed_rules(Rules& rules);
void add_flex_rules(Rules& rules);
void add_foreach_rules(Rules& rules);
void add_function_rules(Rules& rules);
void add_gather_rules(Rules& rules);
void add_grid_sampling_rules(Rules& rules);
void add_histogram_rules(Rules& rules);
void add_interpolation_rules(Rules& rules);
void add_library_rules(Rules& rules);
void add_loss_rules(Rules& rules);
void add_mask_rules(Rules& rules);
void add_movement_rules(Rules& rules);
void add_norm_rules(Rules& rules);
void add_padding_rules(Rules& rules);
void add_pooling_rules(Rules& rules);
void add_quantize_rules(Rules& rules);
void add_random_rules(Rules& rules);
void add_recurrent_rules(Rules& rules);
void add_reduction_rules(Rules& rules);
void add_saving_rules(Rules& rules);
void add_scan_rules(Rules& rules);
void add_scatter_rules(Rules& rules);
void add_softmax_rules(Rules& rules);
void add_sorting_rules(Rules& rules);
void add_special_rules(Rules& rules);
void add_top_rules(Rules& rules);
void add_view_rules(Rules& rules);
void add_weight_norm_rules(Rules& rules);
void add_window_rules(Rules& rules);

}  // namespace fw
