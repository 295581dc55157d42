#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "ir/call_kinds.h"
#include "ir/loop.h"

namespace fw {

using SizeOf = std::function<int64_t(Expr)>;

inline int64_t traced_size(Expr size) { return size->hint; }

struct Layout {
  std::vector<Expr> sizes;
  std::vector<Expr> strides;

  static Layout contiguous(std::vector<Expr> sizes);
  // Makes a dense layout, but for `padding` unused elements after each innermost row. `order` lists
  // the dimensions from outermost to innermost.
  static Layout dense(std::vector<Expr> sizes, const std::vector<int>& order, int padding = 0);

  [[nodiscard]] int rank() const { return static_cast<int>(sizes.size()); }
  [[nodiscard]] Expr numel() const { return product(sizes); }
  [[nodiscard]] Expr offset_of(const std::vector<Expr>& position) const;
  // Gives one more than the offset of the last element, if there are any.
  [[nodiscard]] Expr reach() const;
  // Tells whether it is proved that no two positions share an element.
  [[nodiscard]] bool is_injective() const;
  // Lists the dimensions from the largest stride to the smallest.
  [[nodiscard]] std::vector<int> order() const;
  // Recovers the padding that dense() was given to make this layout.
  [[nodiscard]] int padding() const;
  // Tells whether they are equal but for the strides of dimensions that hold one element.
  [[nodiscard]] bool addresses_like(const Layout& other) const;
  [[nodiscard]] bool is_dense() const { return addresses_like(dense(sizes, order())); }
  [[nodiscard]] bool is_dense_or_padded() const {
    return addresses_like(dense(sizes, order(), padding()));
  }
  bool operator==(const Layout&) const = default;
};

// Counts a tensor's bytes at the traced sizes. Along a stride of 0 its elements count once.
double traffic_of(const Layout& layout, DType dtype);

// A value in memory, written by one node. Accesses index it by element from its first one.
struct Buffer {
  DType dtype = DType::F32;
  DeviceId device = kCpu;
  Layout layout;
  // This is a new version of that buffer: what its writer leaves alone keeps the old value.
  BufferId updates = kNone;
  // A library call returns this as a view of that buffer.
  BufferId aliases = kNone;
  // Decided after fusion: this takes over the memory of that buffer.
  BufferId reuses = kNone;
  // It is a window on that buffer's memory, which a Join gives once every part is written.
  BufferId part_of = kNone;
  // Its first element is on a 16-byte boundary. Kernels check this at launch.
  bool aligned = true;
  // An input that, as a rule, nothing else holds: its memory is free after its last use.
  bool is_donated = false;
  // An input that is never copied for a CUDA graph: a parameter, or one read beyond its elements.
  bool keeps_address = false;

  // Counts the bytes from its first element to its last. `value_of` gives the sizes.
  template <class ValueOf>
  [[nodiscard]] int64_t bytes(const ValueOf& value_of) const {
    if (!is_native(dtype) || value_of(layout.numel()) <= 0) return 0;
    return std::max<int64_t>(0, value_of(layout.reach())) * size_of(dtype);
  }
  bool operator==(const Buffer&) const = default;
};

// A tensor: a strided window on a buffer.
struct View : Layout {
  BufferId buffer = kNone;
  Expr offset;

  [[nodiscard]] Expr address(const std::vector<Expr>& position) const {
    return offset + offset_of(position);
  }
  // Gives the address as an expression in the axes 0, 1, ...
  [[nodiscard]] Expr index() const { return address(Loop{kCpu, sizes, {}}.axes()); }
  bool operator==(const View&) const = default;
};

// What goes into and comes out of a library call or a program.
struct Argument {
  enum class Kind : uint8_t { None, Bool, Size, Real, Text, HostObject, Tensor, List };

  Kind kind = Kind::None;
  Expr number = {};  // The Bool, the Size, or the HostObject's index in the host's table.
  double real = 0;
  std::string text = {};  // The Text, or how the HostObject prints.
  View view = {};
  std::vector<Argument> items = {};

  static Argument of(View view) { return {.kind = Kind::Tensor, .view = std::move(view)}; }
  static Argument of(Expr size) { return {.kind = Kind::Size, .number = size}; }
  static Argument of_real(double value) { return {.kind = Kind::Real, .real = value}; }
  static Argument list(std::vector<Argument> items) {
    return {.kind = Kind::List, .items = std::move(items)};
  }
  [[nodiscard]] bool is(Kind other) const { return kind == other; }
  // Gives its value, if it is a number that is known at compile time.
  [[nodiscard]] std::optional<double> known_number() const {
    if (is(Kind::Real)) return real;
    const auto whole = is(Kind::Size) || is(Kind::Bool) ? number.constant() : std::nullopt;
    return whole ? std::optional(static_cast<double>(*whole)) : std::nullopt;
  }
  bool operator==(const Argument&) const = default;
};

// Calls `visit` with each argument that is not a list, in order.
template <class Arguments, class Visit>
void for_each_leaf(Arguments& arguments, const Visit& visit) {
  for (auto& argument : arguments) {
    if (argument.is(Argument::Kind::List)) {
      for_each_leaf(argument.items, visit);
    } else {
      visit(argument);
    }
  }
}

// Work that is no loop: mostly an operator that the host runs.
struct Call {
  enum class Effect : uint8_t {
    None,
    Ordered,  // It keeps its order among ordered calls, and is never removed.
    Mutates,  // It also runs after every earlier node.
  };

  std::string name;  // People read it. Passes go by `kind`.
  int callee = 0;    // An index into the host's table.
  CallKind kind = LibraryCall();
  Effect effect = Effect::None;
  std::string reason = {};  // It says why this is no loop.
  std::vector<Argument> arguments = {};
  std::vector<std::string> keywords = {};  // These name the last arguments.
  // One for each leaf of the return value. A symbol that first appears here is defined here.
  std::vector<Argument> results = {};
  // These are new versions of buffers, which it finds among its arguments and changes in place.
  // They may also be fresh ones.
  std::vector<BufferId> updated = {};
  Hazards hazards = {};

  // It gives `whole` once all its parts are written.
  static Call join(std::vector<Argument> parts, View whole);

  template <class Kind>
  [[nodiscard]] bool is() const {
    return as<Kind>(kind) != nullptr;
  }
  [[nodiscard]] Builtin builtin() const {
    return is<HostCall>() ? as<HostCall>(kind)->builtin : Builtin::None;
  }
  [[nodiscard]] bool is_custom_operator() const {
    return is<OpaqueCall>() && as<OpaqueCall>(kind)->is_custom;
  }

  bool operator==(const Call&) const = default;
};

// An operator of the traced graph.
struct Origin {
  std::string op;
  std::string source;           // "file:line: code", or empty.
  std::string module = {};      // Its path in the model, or empty.
  std::string result = {};      // The type and sizes of its first result.
  std::vector<int> needs = {};  // The operators whose results it takes.

  bool operator==(const Origin&) const = default;
};

// A token is a dependency without data: a node that waits for it runs after all that signal it.
using Token = int;

struct Node {
  std::variant<Loop, Call> work;
  std::vector<int> origins = {};  // Sorted indices into Program::origins.
  std::vector<Token> waits = {};
  std::vector<Token> signals = {};
  // Horizontal fusion: this loop joins the launch before it, in a pack of independent loops.
  bool is_packed = false;
  int chunk = 0;  // If it does one chunk of an operator's work, this counts them from 1.

  [[nodiscard]] const Loop* loop() const { return std::get_if<Loop>(&work); }
  [[nodiscard]] const Call* call() const { return std::get_if<Call>(&work); }
  template <class Kind>
  [[nodiscard]] bool is() const {
    return call() != nullptr && call()->is<Kind>();
  }
  [[nodiscard]] bool mutates() const {
    return call() != nullptr && call()->effect == Call::Effect::Mutates;
  }
  [[nodiscard]] bool has_dot() const { return loop() != nullptr && loop()->dot_axes() != 0; }
  [[nodiscard]] bool is_tile_program() const {
    return loop() != nullptr && loop()->is_tile_program();
  }
  // Gives the loop, unless it is a tile program. Those take in their neighbours by their own rules.
  [[nodiscard]] const Loop* plain_loop() const { return is_tile_program() ? nullptr : loop(); }
  [[nodiscard]] std::vector<BufferId> writes() const;
  [[nodiscard]] bool has_effect() const;
  bool operator==(const Node&) const = default;
};

// When the program returns, the memory of `input` holds `value`. Their layouts are the same.
struct Commit {
  BufferId input;
  BufferId value;

  bool operator==(const Commit&) const = default;
};

struct Program {
  std::vector<Buffer> buffers;
  std::vector<Argument> inputs;  // A symbol that first appears here is defined here.
  std::vector<Node> nodes;       // They are in topological order.
  std::vector<Commit> commits;
  std::vector<Argument> outputs;
  std::vector<Origin> origins;
  // The last inputs are not the caller's, but come from these indices of the host's table.
  std::vector<int> constants;

  BufferId add(Buffer buffer);
  [[nodiscard]] View whole(BufferId id) const { return {buffers[id].layout, id, 0}; }
  // Lists the buffers that `node` needs, including the old versions of what it updates.
  [[nodiscard]] std::vector<BufferId> reads(const Node& node) const;
  // Lists only the buffers that `node` loads from or passes to a callee.
  [[nodiscard]] static std::vector<BufferId> operands(const Node& node);
  // Lists the symbols that `node` mentions, including those in the layouts of its results.
  [[nodiscard]] std::vector<Expr> symbols(const Node& node) const;
  // Gives the GPU that `node` touches, or else kCpu.
  [[nodiscard]] DeviceId device_of(const Node& node) const;
  // Gives a buffer of the Collective that `node` waits for, or kNone.
  [[nodiscard]] BufferId awaited_by(const Node& node) const;
  [[nodiscard]] bool communicates() const;
  // Lists the buffers that are used but have no writer, because they have no elements.
  [[nodiscard]] std::vector<BufferId> unwritten_empties() const;
  // Lists inputs, written buffers and unwritten_empties(), sorted. Rewrites leave the rest behind.
  [[nodiscard]] std::vector<BufferId> buffers_in_use() const;
  // Gives the pack that starts at `first`, which may be that node alone.
  [[nodiscard]] std::span<const Node> pack_at(int first) const;
  // Marks the buffers that the caller sees: outputs and committed values.
  [[nodiscard]] std::vector<bool> escaping() const;
  // Counts each buffer's readers, plus one if it escapes.
  [[nodiscard]] std::vector<int> use_counts() const;
  // Marks the buffers that share memory with another: as its version, view or part, or by a commit.
  [[nodiscard]] std::vector<bool> tied_buffers() const;
};

std::vector<BufferId> buffers_in(const std::vector<Argument>& arguments);
void collect_symbols(Expr e, std::vector<Expr>& symbols);
void collect_symbols(const Loop& loop, std::vector<Expr>& symbols);
void collect_symbols(const std::vector<Argument>& arguments, std::vector<Expr>& symbols);
// Lists the symbols that inputs or results define: those that stand alone as a size or a stride.
std::vector<Expr> symbols_bound_by(const std::vector<Argument>& arguments);

}  // namespace fw
