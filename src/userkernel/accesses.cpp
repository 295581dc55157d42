// Runs a kernel on facts in place of values, and notes each access to memory.

#include "userkernel/accesses.h"

#include <unordered_map>
#include <utility>

#include "support/containers.h"
#include "support/text.h"

namespace fw::triton {
namespace {

using Facts = std::vector<Fact>;

constexpr int kDeepestCalls = 8;
constexpr int kMostSteps = 200'000;

void require(bool holds, const Operation& op) {
  if (!holds) throw NotUnderstood(cat(op.name, " has a form that is new to Fusewire"));
}

// Returns whether `into` has changed.
bool add_bases(Fact& into, const Fact& from) {
  const size_t before = into.bases.size();
  into.bases = Fact::made_from({into, from}).bases;
  return into.bases.size() != before;
}

class Walker {
 public:
  Walker(const Module& module, const std::vector<Argument>& arguments, Assumptions& assumptions)
      : module_(module), arguments_(arguments), assumptions_(assumptions) {}

  Analysis run(const KernelConfig& config) && {
    const Block& entry = module_.kernel().regions[0][0];
    require(entry.arguments.size() == config.parameters.size(), module_.kernel());
    for (int axis = 0; axis < kFirstLoopAxis; ++axis) {
      const Argument& size = arguments_[config.grid[axis]];
      if (!size.is(Argument::Kind::Size)) throw NotUnderstood("its grid is not made of sizes");
      scope_.extents[axis] = size.number;
      result_.grid.push_back(size.number);
    }
    Facts given;
    for (int i = 0; i < count(config.parameters); ++i)
      given.push_back(parameter(config.parameters[i], entry.argument_types[i]));
    walk(module_.kernel().regions[0], given);
    return std::move(result_);
  }

 private:
  // Where in the kernel the walk is.
  struct Scope {
    Condition path;
    std::vector<Expr> extents = std::vector<Expr>(kAxes, 1);
    std::vector<const Operation*> loops;
    const Block* block = nullptr;
    int calls = 0;
  };

  Fact parameter(const Parameter& given, const Type& type) {
    const Argument& argument = arguments_[given.place];
    if (given.kind != Parameter::Kind::Number) {
      push_unique(tensors_, given.place);
      Fact pointer = Fact::of(0);
      pointer.bases = {given.place};
      if (!type.is_descriptor()) return pointer;
      pointer.sizes = argument.view.sizes;
      pointer.strides = argument.view.strides;
      return pointer;
    }
    if (!argument.is(Argument::Kind::Size) && !argument.is(Argument::Kind::Bool)) return {};
    if (type.integer_bits() == 1)
      return Fact::of(Condition::that_is_nonnegative(argument.number - 1));
    return unwrapped(Fact::of(argument.number), type, assumptions_) ? Fact::of(argument.number)
                                                                    : Fact();
  }

  Facts operands_of(const Operation& op) const {
    Facts found;
    found.reserve(op.operands.size());
    for (const std::string_view name : op.operands) {
      const auto known = values_.find(name);
      require(known != values_.end(), op);
      found.push_back(known->second);
    }
    return found;
  }

  // Walks a block, and gives the operands of its last operation.
  Facts walk(const Block& block, const Facts& given) {
    require(given.size() == block.arguments.size(), block.operations.back());
    for (size_t i = 0; i < given.size(); ++i) values_[block.arguments[i]] = given[i];
    for (const Operation& op : std::span(block.operations).first(block.operations.size() - 1)) {
      if (++steps_ > kMostSteps) throw NotUnderstood("it is too large to follow");
      const auto is_too_deep = [](const Type& type) { return type.shape.size() > kMostDimensions; };
      require(op.successors.empty() && std::ranges::none_of(op.operand_types, is_too_deep) &&
                  std::ranges::none_of(op.result_types, is_too_deep),
              op);
      scope_.block = &block;
      Facts results = results_of(op, operands_of(op));
      require(results.size() == op.results.size(), op);
      for (size_t i = 0; i < results.size(); ++i) values_[op.results[i]] = std::move(results[i]);
    }
    return operands_of(block.operations.back());
  }

  Facts walk_if(const Condition& condition, const Block& block, const Facts& given) {
    const Condition outer = std::exchange(scope_.path, scope_.path & condition);
    Facts yielded = walk(block, given);
    scope_.path = outer;
    return yielded;
  }

  // An early return makes several blocks. Each is walked after all that lead to it.
  Facts walk(const Region& region, const Facts& given) {
    if (region.size() == 1) return walk(region[0], given);
    std::vector<int> waiting(region.size());
    const auto block_index = [&](std::string_view label) {
      const auto found = std::ranges::find(region, label, &Block::label);
      if (found == region.end()) throw NotUnderstood("it branches to nowhere");
      return static_cast<int>(found - region.begin());
    };
    for (const Block& block : region) {
      for (const auto label : block.operations.back().successors) ++waiting[block_index(label)];
    }
    const std::vector<int> ways_in = waiting;
    std::vector<Condition> paths(region.size());
    std::vector<int> ready = {0};
    Fact passed;
    size_t results = 0;
    for (size_t next = 0; next < ready.size(); ++next) {
      const Block& block = region[ready[next]];
      const Operation& end = block.operations.back();
      const Condition path = paths[ready[next]];
      const Facts out =
          walk_if(path, block, next == 0 ? given : Facts(block.arguments.size(), passed));
      add_bases(passed, Fact::made_from(out));
      if (end.successors.empty()) results = out.size();
      for (int way = 0; way < count(end.successors); ++way) {
        const int to = block_index(end.successors[way]);
        const bool is_choice = end.name == "cf.cond_br" && !out.empty();
        Condition taken = end.name == "cf.br" ? Condition() : Condition::unknown();
        if (is_choice) taken = way == 0 ? out[0].truth : out[0].truth.negated();
        paths[to] = ways_in[to] == 1 ? path & taken : Condition::unknown();
        if (--waiting[to] == 0 && to != 0) ready.push_back(to);
      }
    }
    if (ready.size() != region.size() || ways_in[0] != 0)
      throw NotUnderstood("it loops by branching");
    return Facts(results, passed);  // NOLINT(*-braced-init-list)
  }

  Facts results_of(const Operation& op, Facts in) {
    if (op.name == "arith.divsi" && !in.empty() && in[0].value)
      in[0].value = with_bounds(*in[0].value, scope_.path, assumptions_);
    if (auto fact = computed(op, in, assumptions_)) return {std::move(*fact)};
    if (op.name == "tt.get_program_id" || op.name == "tt.get_num_programs") {
      const int64_t axis = op.number("axis");
      require(axis >= 0 && axis < kFirstLoopAxis, op);
      const Expr size = result_.grid[axis];
      return {Fact::of(
          op.name == "tt.get_num_programs" ? size : Expr::axis(static_cast<int>(axis), size))};
    }
    if (op.name == "scf.for") return loop(op, in);
    if (op.name == "scf.if") return branch(op, in);
    if (op.name == "tt.call") return call(op, in);
    if (!note_access(op, in)) return unknown(op, in);
    return Facts(op.results.size());
  }

  bool note_access(const Operation& op, const Facts& in) {
    const bool reads = op.name == "tt.load" || op.name == "tt.descriptor_load";
    const bool writes = op.name == "tt.store" || op.name == "tt.descriptor_store";
    const bool combines = op.name.starts_with("tt.atomic_") || op.name == "tt.descriptor_reduce";
    if (!reads && !writes && !combines) return false;
    const int rest = reads ? 1 : 2;
    require(count(in) >= rest && (!reads || op.results.size() == 1), op);
    Access access = here(op, reads    ? Access::Kind::Read
                             : writes ? Access::Kind::Write
                                      : Access::Kind::Atomic);
    const Shape& shape = access.type().shape;
    for (int dim = 0; dim < count(shape); ++dim) access.extents[lane_axis(shape, dim)] = shape[dim];
    if (access.is_through_descriptor()) {
      locate_tile(access, in, rest);
    } else {
      if (op.operand_types[0].shape == shape) access.index = in[0].value;
      if (count(in) > rest) access.mask = access.mask & in[rest].truth;
    }
    note(access, in[0].bases.empty() ? tensors_ : in[0].bases);
    if (!reads) note_escape(op, in[1]);
    return true;
  }

  void locate_tile(Access& access, const Facts& in, int first_offset) {
    const Fact& descriptor = in[0];
    const Shape& shape = access.type().shape;
    const int rank = count(descriptor.sizes);
    if (!descriptor.value || rank != count(in) - first_offset || rank != count(shape)) return;
    Expr index = *descriptor.value;
    Condition inside;
    for (int dim = 0; dim < rank; ++dim) {
      const int place = first_offset + dim;
      const auto start = unwrapped(in[place], access.op->operand_types[place], assumptions_);
      if (!start) return;
      const Expr position = *start + lane(shape, dim);
      index += position * descriptor.strides[dim];
      inside = inside & Condition::that_is_nonnegative(position) &
               Condition::that_is_nonnegative(descriptor.sizes[dim] - 1 - position);
    }
    access.index = index;
    access.mask = access.mask & inside;
  }

  [[nodiscard]] Access here(const Operation& op, Access::Kind kind) const {
    return {kind,
            0,
            {},
            scope_.path,
            scope_.extents,
            &op,
            scope_.block,
            scope_.loops,
            scope_.calls > 0};
  }

  void note(Access access, const std::vector<int>& places) {
    if (access.mask.is_never()) return;
    if (!access.index) access.mask = Condition::unknown();
    for (const int place : places) {
      access.place = place;
      result_.accesses.push_back(access);
    }
  }

  // Whatever gets hold of an address may do anything with it.
  void note_escape(const Operation& op, const Fact& value) {
    note(here(op, Access::Kind::Read), value.bases);
    note(here(op, Access::Kind::Write), value.bases);
  }

  Facts unknown(const Operation& op, const Facts& in) {
    result_.has_matmuls |= op.name.starts_with("tt.dot");
    result_.has_ordered_sums |= is_ordered_sum(op);
    Fact mixed = Fact::made_from(in);
    const bool only_passes_on = op.name == "scf.while" || op.name == "tt.reduce" ||
                                op.name == "tt.assert" || op.name == "tt.print";
    // Each walk may bring the addresses of further tensors into the mix.
    const size_t before = result_.accesses.size();
    for (bool has_grown = !op.regions.empty(); std::exchange(has_grown, false);) {
      result_.accesses.resize(before);
      const Condition outer = std::exchange(scope_.path, scope_.path & Condition::unknown());
      for (const Region& region : op.regions) {
        if (region.empty()) continue;
        const Facts out = walk(region, Facts(region[0].arguments.size(), mixed));
        has_grown |= add_bases(mixed, Fact::made_from(out));
      }
      scope_.path = outer;
    }
    if (!only_passes_on) note_escape(op, mixed);
    return Facts(op.results.size(), mixed);  // NOLINT(*-braced-init-list)
  }

  Facts branch(const Operation& op, const Facts& in) {
    require(in.size() == 1 && op.regions.size() == 2 && op.regions[0].size() == 1 &&
                op.regions[1].size() <= 1,
            op);
    const Condition& condition = in[0].truth;
    Facts yes = walk_if(condition, op.regions[0][0], {});
    const Facts no =
        op.regions[1].empty() ? Facts() : walk_if(condition.negated(), op.regions[1][0], {});
    require(yes.size() == no.size(), op);
    for (size_t i = 0; i < yes.size(); ++i) yes[i] = selected(condition, yes[i], no[i]);
    return yes;
  }

  Facts call(const Operation& op, const Facts& in) {
    const auto bare = [](std::string_view name) {
      while (name.starts_with('@') || name.starts_with('"')) name.remove_prefix(1);
      return name.substr(0, name.find('"'));
    };
    const auto callee = std::ranges::find_if(module_.functions, [&](const Operation& function) {
      return bare(function.attribute("sym_name")) == bare(op.attribute("callee"));
    });
    require(callee != module_.functions.end() && scope_.calls < kDeepestCalls, op);
    auto callers = std::exchange(values_, {});
    ++scope_.calls;
    Facts results = walk(callee->regions[0], in);
    --scope_.calls;
    values_ = std::move(callers);
    return results;
  }

  // Bounds a loop's length. Of programs that take equal shares, only the last one stops short.
  static Expr share(Expr length) {
    const auto both = as_minimum(length);
    if (both && both->first.is_size()) return both->first;
    return both && both->second.is_size() ? both->second : length;
  }

  // An scf.for's operands are the start, the end, the step and the carried values.
  Facts loop(const Operation& op, const Facts& in) {
    require(in.size() >= 3 && op.regions.size() == 1 && op.regions[0].size() == 1, op);
    const auto bound = [&](int i) { return unwrapped(in[i], op.operand_types[i], assumptions_); };
    const auto [start, end, step] = std::tuple(bound(0), bound(1), bound(2));
    const int axis = kFirstLoopAxis + count(scope_.loops);
    const auto length =
        start && end ? assumptions_.interval_of(share(*end - *start)) : std::nullopt;
    const Scope outer = scope_;
    const Facts initial(in.begin() + 3, in.end());
    if (!length || !step || !step->is_size() || !assumptions_.is_nonnegative(*step - 1) ||
        !assumptions_.fits(*end + *step, op.operand_types[0].integer_bits()) ||
        axis == kFirstLaneAxis || !op.attribute("unsignedCmp").empty()) {
      scope_.path = scope_.path & Condition::unknown();
      Facts results = iterate(op.regions[0][0], Fact(), initial, std::nullopt, std::nullopt);
      scope_ = outer;
      return results;
    }
    scope_.extents[axis] = max(ceil_div(length->high, *step), 0);
    scope_.loops.push_back(&op);
    const Expr trip = Expr::axis(axis, scope_.extents[axis]);
    Expr variable = *start + trip * *step;
    scope_.path = scope_.path & Condition::that_is_nonnegative(*end - 1 - variable);
    if (end->is_size() && !is_less(variable, *end) && assumptions_.is_nonnegative(*start))
      variable = Expr::within(variable, *end);
    const Expr trips = max(ceil_div(*end - *start, *step), 0);
    Facts results = iterate(op.regions[0][0], Fact::of(variable), initial, trip, trips);
    scope_ = outer;
    return results;
  }

  // Guesses from the first trip by how much each carried value grows, and keeps the guesses that
  // the body proves for every trip.
  Facts iterate(const Block& body, const Fact& variable, Facts initial, std::optional<Expr> trip,
                std::optional<Expr> trips) {
    const size_t before = result_.accesses.size();
    std::vector<Expr> growth(initial.size());
    const auto after = [&](std::optional<Expr> done) {
      Facts carried = initial;
      for (size_t i = 0; i < carried.size(); ++i) {
        if (growth[i] != 0 && carried[i].value)
          carried[i].value = *carried[i].value + growth[i] * done.value_or(0);
      }
      return carried;
    };
    for (Fact& fact : initial) {
      fact.truth = Condition::unknown();
      if (!fact.sizes.empty()) fact = Fact::made_from({fact});
    }
    for (bool is_first = true;; is_first = false) {
      result_.accesses.resize(before);
      Facts given = after(trip);
      given.insert(given.begin(), variable);
      const Facts yielded = walk(body, given);
      require(yielded.size() == initial.size(), body.operations.back());
      bool is_settled = true;
      for (size_t i = 0; i < initial.size(); ++i) {
        const auto& [now, next] = std::tie(given[i + 1].value, yielded[i].value);
        const bool has_moved = add_bases(initial[i], yielded[i]);
        if (!has_moved && (!now || next == *now + growth[i])) continue;
        is_settled = false;
        const bool can_guess = is_first && trip && now && next && !has_moved &&
                               yielded[i].bases == initial[i].bases &&
                               ((*next - *now)->axes & (*trip)->axes) == 0;
        can_guess ? void(growth[i] = *next - *now) : initial[i].value.reset();
      }
      if (is_settled) return after(trips);
    }
  }

  const Module& module_;
  const std::vector<Argument>& arguments_;
  Assumptions& assumptions_;
  std::vector<int> tensors_;
  std::unordered_map<std::string_view, Fact> values_;
  Scope scope_;
  int steps_ = 0;
  Analysis result_;
};

}  // namespace

bool is_ordered_sum(const Operation& op) {
  const auto rounds = [](const Operation& inner) {
    return inner.name == "arith.addf" || inner.name == "arith.mulf" || inner.name == "math.fma" ||
           inner.name == "arith.subf" || inner.name == "tt.call";
  };
  return (op.name == "tt.reduce" || op.name == "tt.scan") && !op.regions.empty() &&
         !op.regions[0].empty() && std::ranges::any_of(op.regions[0][0].operations, rounds);
}

bool Access::is_replaceable() const {
  const bool is_plain =
      kind == Access::Kind::Write || (kind == Access::Kind::Read && !is_through_descriptor());
  const bool mask_is_at_hand = !is_through_descriptor() || mask.is_exact;
  return index && is_plain && mask_is_at_hand && !is_in_helper &&
         op->attribute("isVolatile") != "true";
}

const Type& Access::type() const {
  return kind == Access::Kind::Read ? op->result_types[0] : op->operand_types[1];
}

Analysis analyse(const Module& module, const KernelConfig& config,
                 const std::vector<Argument>& arguments, Assumptions& assumptions) {
  return Walker(module, arguments, assumptions).run(config);
}

std::string describe(Expr e) {
  std::string plain = to_text(without_assumptions(e));
  replace_all(plain, " / ", " // ");
  replace_all(plain, " mod ", " % ");
  std::string named;
  for (size_t at = 0; at < plain.size(); ++at) {
    const auto axis = plain[at] == 'i' ? leading_integer(plain.substr(at + 1, 2)) : std::nullopt;
    if (!axis) {
      named += plain[at];
      continue;
    }
    named += *axis < kFirstLoopAxis   ? cat("pid", *axis)
             : *axis < kFirstLaneAxis ? cat("loop", *axis - kFirstLoopAxis)
                                      : cat("lane", *axis - kFirstLaneAxis);
    at += cat(*axis).size();
  }
  return named;
}

std::string describe(const Condition& condition) {
  std::vector<std::string> parts;
  for (const Expr given : condition.terms) {
    const Expr term = without_assumptions(given);
    Expr falling = 0;
    for (const auto& [coefficient, monomial] : term.terms()) {
      if (coefficient < 0) falling += monomial * -coefficient;
    }
    parts.push_back(falling == 0 ? cat(describe(term), " >= 0")
                                 : cat(describe(falling), " < ", describe(term + falling + 1)));
  }
  if (!condition.is_exact) parts.emplace_back("unknown");
  return parts.empty() ? "True" : join(parts, " and ");
}

}  // namespace fw::triton
