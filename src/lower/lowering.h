#pragma once

#include <map>
#include <set>

#include <cmath>
#include "lower/body.h"
#include "lower/lower.h"
#include "lower/ordering.h"

namespace fw {

// The program being built, and where each traced value lives in it.
//
// A tensor normally keeps the strides that tracing gave it, so any view is just other strides on
// the same buffer. Around convolutions it may be *relaid*: dense in another order. Whatever needs
// the traced strides then gets a copy, which fusion removes wherever a loop reads it.
class Lowering {
 public:
  using Fill = std::function<void(Body&, const Position&)>;

  // `materialized` holds the storages that some call takes.
  Lowering(const AtenGraph& graph, const LoweringSettings& settings, std::set<int> materialized);

  [[nodiscard]] const AtenValue& traced(int value) const { return graph_.values[value]; }
  [[nodiscard]] const Buffer& buffer(BufferId id) const { return program_.buffers[id]; }
  [[nodiscard]] const std::vector<Buffer>& buffers() const { return program_.buffers; }
  [[nodiscard]] Tensor tensor(int value) const { return tensors_[value]; }
  // Tells whether it is known to hold nothing but +0.
  [[nodiscard]] bool is_zeros(const Tensor& tensor) const;
  // Gives the step of a vector that is known to hold 0 and its multiples.
  [[nodiscard]] std::optional<Expr> step_of_range(const Tensor& tensor) const;
  // Views keys or values with each head once, if they are a copy that only repeats heads.
  [[nodiscard]] std::optional<Tensor> with_each_head_once(const Tensor& tensor) const;
  // Tells whether the graph has another node of the current operator.
  [[nodiscard]] bool has_another(const AtenNode& node) const;
  [[nodiscard]] bool is_deterministic() const { return graph_.deterministic; }
  [[nodiscard]] bool fills_empty() const { return graph_.fills_empty; }
  [[nodiscard]] DType default_float() const { return graph_.default_float; }
  [[nodiscard]] const LoweringSettings& settings() const { return settings_; }

  [[nodiscard]] bool is_relaid(int value) const;
  [[nodiscard]] bool is_known(Expr size) const;
  [[nodiscard]] bool has_known_sizes(const AtenValue& value) const;
  // Gives a symbol that has no value yet that of `size`.
  void define_symbol(Expr symbol, Expr size);
  [[nodiscard]] bool depends_on_data(Expr size) const { return graph_.depends_on_data(size); }
  // Runs one of the host's checks, before any later node that has a symbol.
  void check_sizes(HostFunction check, Expr first, Expr second);
  // Gives eager's offset. Tracing drops the one that a result inherits with a whole storage.
  [[nodiscard]] Expr storage_offset(int value) const;
  void set_storage_offset(int value, Expr offset) { storage_offsets_[value] = offset; }
  // Tells whether an as_strided may read memory of this value's storage outside its elements.
  [[nodiscard]] bool is_read_beyond(int value) const;
  // Tells whether the caller of the compiled function gets a tensor on this storage.
  [[nodiscard]] bool is_returned(int storage) const { return returned_.contains(storage); }
  // Tells whether this storage will be in memory, whatever fuses.
  [[nodiscard]] bool is_materialized(int storage) const { return materialized_.contains(storage); }
  void set_bound(int value, Expr bound) { facts_.bounds[value] = bound->range.high; }
  Tensor as_traced(int value);
  // Resolves an argument, giving every tensor its traced strides.
  Argument resolve(const AtenArgument& argument);
  void define(int value, Tensor tensor) { tensors_[value] = std::move(tensor); }

  // The nodes that are added between these two come from this operator.
  void begin(const AtenNode& node);
  void end(const AtenNode& node);
  // The last node does the work of so many operators, up to this one.
  void credit_last_operators(int how_many);
  Tensor allocate(DType dtype, DeviceId device, Layout layout);
  // Numbers it within its operator, so that a backward can be given what the forward computed.
  Tensor allocate_temporary(DType dtype, DeviceId device, std::vector<Expr> sizes);
  // Gives a temporary of the operator which made `value`.
  [[nodiscard]] Tensor temporary_of(int value, int ordinal) const;
  void replace_temporary(int value, int ordinal, const Tensor& given);
  // Allocates a buffer for some of the elements of `whole`, which join() then gives.
  Tensor part_of(const Tensor& whole);
  void join(const std::vector<Tensor>& parts, const Tensor& whole);
  // Returns false if the loop stores nothing, as when it has no points.
  bool add_loop(DeviceId device, const std::vector<Expr>& sizes, const Fill& fill);
  void add_loop(Loop loop) { add_node(std::move(loop)); }
  // Estimates work that is not added yet.
  [[nodiscard]] double time_of(std::variant<Loop, Call> work) const {
    return settings_.time_of ? settings_.time_of(program_, {std::move(work)}) : HUGE_VAL;
  }
  [[nodiscard]] const AtenGraph& body(int index) const { return graph_.bodies[index]; }
  Tensor copy(const Tensor& source, DType dtype, Layout layout);
  // Makes a new version of `base`. `write` adds one loop that stores to it, and says if it did.
  Tensor update(const Tensor& base, const std::function<bool(const Tensor&)>& write);
  // Gives the same view of a new version of its buffer.
  Tensor next_version(Tensor tensor);
  // Returns false if it is better to update a copy.
  [[nodiscard]] bool can_be_updated(const Tensor& tensor) const {
    return !is_cheap_to_copy(tensor) && spans_buffer(tensor);
  }
  // Notes that nothing may rely on the tensor's elements.
  void set_uninitialized(const Tensor& tensor) { uninitialized_.insert(tensor.buffer); }
  // Gives a whole buffer that starts out as `old`, or as anything if that is uninitialized.
  Tensor version_for_user_kernel(BufferId old);
  // Gives `base` after a user's kernel, if `part` is what that kernel has made of this window.
  [[nodiscard]] std::optional<Tensor> after_user_kernel(Tensor base, const View& window,
                                                        const Tensor& part) const;
  [[nodiscard]] bool is_from_call(const Tensor& tensor) const {
    return writers_[tensor.buffer] == Writer::Call;
  }
  [[nodiscard]] bool is_input(const Tensor& tensor) const {
    return writers_[tensor.buffer] == Writer::Caller;
  }
  [[nodiscard]] bool is_version_of_input(const Tensor& tensor) const;
  // Counts the chain of slice_scatter and select_scatter, each on the result of the last, that
  // `value` is in. They stand for writes to the views of one tensor.
  [[nodiscard]] int changes_in_chain(int value) const {
    return chain_lengths_[chain_starts_[traced(value).storage]];
  }
  void add_call(Call call);
  // Calls the traced operator as it is.
  void add_call(const AtenNode& node, CallKind kind, std::string reason = "");

  // Gives a rank-0 tensor with a seed that no other operator uses. Most are drawn together; one
  // that is `drawn_here` comes from the generator's state at this very point.
  Tensor fresh_seed(DeviceId device, bool drawn_here);
  Tensor scalar_as_tensor(const Tensor& object);

  // Notes where the real view `traced` of a complex tensor lies.
  void set_pairs(const AtenValue& traced, const Tensor& pairs);
  // Gives a real view of a complex tensor, if one that was noted covers it.
  [[nodiscard]] std::optional<Tensor> pairs_like(const AtenValue& traced) const;
  // Defines `value` as the complex numbers that `pairs` holds.
  void add_complex_view(int value, const Tensor& pairs);
  // Returns false unless `target` is a whole input.
  bool overwrite_input(int target, int source);

  Lowered finish() &&;

 private:
  enum class Writer : uint8_t { Caller, Call, Loop };

  [[nodiscard]] bool is_whole(const Tensor& tensor) const;
  // Tells whether the tensor is dense and covers its buffer, in whatever shape.
  [[nodiscard]] bool spans_buffer(const Tensor& tensor) const;
  [[nodiscard]] bool is_cheap_to_copy(const Tensor& tensor) const;
  // Gives the loop that writes all of the tensor's buffer, or null.
  [[nodiscard]] const Loop* loop_writing(const Tensor& tensor) const;
  Argument receive(int value, Layout layout, Writer writer);
  void add_node(std::variant<Loop, Call> work);
  void copy_into(const Tensor& target, const Tensor& source);
  void start_mutations(const AtenNode& node, Call& call);
  View at_eagers_offset(int value, View view);
  Argument output(const AtenArgument& argument, bool visible);

  const AtenGraph& graph_;
  const LoweringSettings& settings_;
  Program program_;
  Lowered facts_;            // It holds all but the program.
  std::vector<int> makers_;  // The position of each value's operator.
  Ordering ordering_{program_};
  BufferId first_new_buffer_ = 0;        // The current operator's buffers start here.
  std::vector<Tensor> tensors_;          // Indexed by value.
  std::map<int, Tensor> traced_copies_;  // The key is a value.
  std::vector<Writer> writers_;          // Indexed by buffer.
  std::vector<Expr> known_symbols_;
  std::vector<int> chain_starts_;  // These two are indexed by storage.
  std::vector<int> chain_lengths_;

  std::map<int, Expr> storage_offsets_;  // The key is a value.
  std::map<DeviceId, int> seed_calls_;
  std::map<BufferId, BufferId> offset_copies_;
  std::set<BufferId> uninitialized_;
  std::map<BufferId, BufferId> before_user_kernel_;
  std::set<int> returned_;
  std::set<int> materialized_;
  std::map<int, std::pair<Tensor, Expr>> pairs_;  // By storage, with their offset in it.
  std::multimap<int, int> restrided_;             // The results of as_strided, by storage.
};

}  // namespace fw
