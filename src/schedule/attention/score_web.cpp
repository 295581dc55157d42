#include "schedule/attention/score_web.h"

#include <algorithm>
#include <map>

#include "ir/gemm.h"
#include "ir/rewrite.h"
#include "ir/tile_program.h"
#include "schedule/attention/sums.h"
#include "support/containers.h"

namespace fw {
namespace {

constexpr int kMostMembers = 64;
constexpr int kMostStepsToAProduct = 12;

// Gives the loop's only effect, if that is a plain store.
const Op* only_store(const Loop& loop) {
  const std::vector<ValueId> effects = loop.effects();
  const Op* store = effects.size() == 1 ? &loop.ops[effects[0]] : nullptr;
  const bool is_plain = store != nullptr && store->is(OpKind::Store) && !store->is_scatter() &&
                        !store->in_bits && store->mask == kNone;
  return is_plain ? store : nullptr;
}

class WebFinder {
 public:
  WebFinder(Program& program, const BufferUses& uses, int seed, int64_t enough_items)
      : program_(program), uses_(uses), seed_(seed), enough_items_(enough_items) {}

  std::optional<ScoreWeb> run() {
    if (!start()) return std::nullopt;
    for (size_t next = 0; next < buffers_.size(); ++next) {
      const BufferId buffer = buffers_[next];
      if (uses_.is_pinned[buffer] || count(buffers_) > kMostMembers) return std::nullopt;
      for (const int reader : uses_.readers[buffer]) {
        if (!contains(seen_, reader) && !follow(reader, buffer)) return std::nullopt;
      }
    }
    const auto is_apart = [&](int position) {
      return uses_.epochs[position] != uses_.epochs[seed_] ||
             !program_.nodes[position].signals.empty();
    };
    const bool is_attention =
        has_softmax_ && (!products_.empty() || program_.nodes[seed_].is_tile_program());
    if (!is_attention || std::ranges::any_of(seen_, is_apart)) return std::nullopt;
    for (const auto& [position, product] : products_)
      add_consumer(position, {product_loop(product)});
    for (const auto& [position, reduction] : reductions_) {
      auto loops = as_tile_reduction(
          reduction.loop, reduction.map, shape_, enough_items_, program_,
          [&, &placed = reduction](LoopBuilder& builder, const std::vector<ValueId>& roots) {
            inlined_.clear();
            return copy(builder, placed, roots);
          });
      if (loops.empty()) return std::nullopt;
      add_consumer(position, std::move(loops));
    }
    std::ranges::sort(web_.consumers, {}, &ScoreWeb::Consumer::position);
    return std::move(web_);
  }

 private:
  // A loop, and where its axes lie among those of the tiles.
  struct Placed {
    Loop loop;
    AxisMap map;
  };
  struct Source {
    Expr element;  // The buffer's index for each point of the tiles.
    std::variant<Gemm, Placed> work;
  };
  // A matmul that sums tiles along `summed`, with an operand that runs along `head`.
  struct Product {
    Gemm gemm;
    bool has_tiles_left;
    int summed;
    int head;
  };

  [[nodiscard]] Expr scores() const { return shape_.points(shape_.all_axes() & ~kHeadAxes); }

  [[nodiscard]] Expr address(const View& view, int row_axis, int column_axis) const {
    Expr batch = 0;
    for (int axis = kFirstBatchAxis; axis < shape_.rank(); ++axis)
      batch = batch * shape_.extents[axis] + shape_.axis(axis);
    std::vector<Expr> position(view.rank() - 2, batch);
    extend(position, {shape_.axis(row_axis), shape_.axis(column_axis)});
    return view.address(position);
  }

  // Gives an axis for heads of this width, or kNone.
  int head_axis(Expr width) {
    for (const int axis : {kKeyAxis, kValueAxis}) {
      if (shape_.extents[axis] == 1 && is_head_width(width)) shape_.extents[axis] = width;
      if (shape_.extents[axis] == width && width != 1) return axis;
    }
    return kNone;
  }

  [[nodiscard]] bool can_multiply(const Gemm& gemm) const {
    const Buffer& result = program_.buffers[gemm.result.buffer];
    const auto is_like_result = [&](const View& view) {
      return program_.buffers[view.buffer].dtype == result.dtype &&
             program_.buffers[view.buffer].device == result.device;
    };
    return (is_half(result.dtype) || result.dtype == DType::F32) && is_like_result(gemm.left) &&
           is_like_result(gemm.right) && is_like_result(gemm.addend.value_or(gemm.left)) &&
           gemm.left.sizes.back() == gemm.right.sizes.end()[-2];
  }

  [[nodiscard]] bool gives_scores(const Gemm& gemm) const {
    return can_multiply(gemm) && is_head_width(gemm.left.sizes.back()) &&
           gemm.result.numel() == scores() &&
           std::ranges::equal(std::span(gemm.result.sizes).last(2),
                              std::span(shape_.extents).first(2));
  }

  // The matmul has one batch dimension. The loops after it may tell several apart.
  [[nodiscard]] std::vector<Expr> batch_sizes(const View& result) const {
    std::vector<Expr> best = result.sizes;
    std::vector<BufferId> found = {result.buffer};
    for (int next = 0; next < std::min(count(found), kMostMembers); ++next) {
      for (const int reader : uses_.readers[found[next]]) {
        const Loop* loop = program_.nodes[reader].plain_loop();
        const Op* store = loop != nullptr ? only_store(*loop) : nullptr;
        if (store == nullptr || program_.buffers[store->buffer].layout.numel() != result.numel())
          continue;
        const std::vector<Expr>& sizes = program_.buffers[store->buffer].layout.sizes;
        if (sizes.size() > best.size() &&
            std::ranges::equal(std::span(sizes).last(2), std::span(best).last(2)))
          best = sizes;
        push_unique(found, store->buffer);
      }
    }
    return {best.begin(), best.end() - 2};
  }

  bool start() {
    const Node& node = program_.nodes[seed_];
    if (node.is_tile_program()) {
      const Op* store = only_store(*node.loop());
      if (store == nullptr || (store->axes & kTileAxes) != kTileAxes) return false;
      shape_ = {node.loop()->device, node.loop()->extents, {}};
      has_softmax_ = true;
      add_member(seed_, store->buffer,
                 {store->index, Placed{*node.loop(), AxisMap::identity(shape_)}});
      return true;
    }
    const auto gemm = Gemm::of(node.call());
    if (!gemm || !is_head_width(gemm->left.sizes.back())) return false;
    const std::vector<Expr>& sizes = gemm->result.sizes;
    shape_ = {
        program_.buffers[gemm->result.buffer].device, {sizes.end()[-2], sizes.back(), 1, 1, 1}, {}};
    extend(shape_.extents, batch_sizes(gemm->result));
    return is_less(1, sizes.end()[-2]) && is_less(1, sizes.back()) && is_less(0, scores()) &&
           add_scores(seed_, *gemm);
  }

  void add_member(int position, BufferId buffer, Source source) {
    seen_.push_back(position);
    web_.members.push_back(position);
    buffers_.push_back(buffer);
    sources_.emplace(buffer, std::move(source));
  }

  bool add_scores(int position, const Gemm& gemm) {
    if (!gives_scores(gemm) || head_axis(gemm.left.sizes.back()) == kNone) return false;
    add_member(position, gemm.result.buffer, {address(gemm.result, kRowAxis, kColumnAxis), gemm});
    return true;
  }

  [[nodiscard]] bool comes_from_a_product(BufferId buffer, int steps) const {
    const int writer = uses_.writers[buffer];
    if (writer == kNone || steps == 0 || program_.buffers[buffer].layout.numel() != scores())
      return false;
    const Node& node = program_.nodes[writer];
    if (const auto gemm = Gemm::of(node.call())) return gives_scores(*gemm);
    return node.plain_loop() != nullptr && only_store(*node.loop()) != nullptr &&
           std::ranges::none_of(node.loop()->ops, &Op::combines_axes) &&
           std::ranges::any_of(Program::operands(node),
                               [&](BufferId id) { return comes_from_a_product(id, steps - 1); });
  }

  // Takes in the other scores that a loop reads, and checks that it reads all at its own point.
  bool check_loads(const Placed& placed) {
    for (const Op& op : placed.loop.ops) {
      has_softmax_ |= op.is(OpKind::Exp) && placed.loop.ops[op.args[0]].is(OpKind::Sub) &&
                      placed.loop.ops[placed.loop.ops[op.args[0]].args[1]].is(OpKind::Load);
      if (!op.is(OpKind::Load)) continue;
      const Expr element = substitute_axes(op.index, placed.map.values);
      if (!sources_.contains(op.buffer) && comes_from_a_product(op.buffer, kMostStepsToAProduct) &&
          !adopt(op.buffer, element))
        return false;
      const auto source = sources_.find(op.buffer);
      if (source != sources_.end() && (source->second.element != element || op.mask != kNone))
        return false;
    }
    return true;
  }

  bool adopt(BufferId buffer, Expr element) {
    const int writer = uses_.writers[buffer];
    if (const auto gemm = Gemm::of(program_.nodes[writer].call())) return add_scores(writer, *gemm);
    const Loop& loop = *program_.nodes[writer].loop();
    const auto map =
        point_accessing(loop, only_store(loop)->index, loop.all_axes(), element, scores());
    if (!map || element->has_indirect) return false;
    add_member(writer, buffer, {element, Placed{loop, *map}});
    return check_loads({loop, *map});
  }

  bool follow_product(int position, const Gemm& gemm, BufferId buffer) {
    const bool is_left = gemm.left.buffer == buffer;
    const View& tiles = is_left ? gemm.left : gemm.right;
    const int head = head_axis(gemm.result.sizes.end()[is_left ? -1 : -2]);
    if (!can_multiply(gemm) || gemm.addend || gemm.alpha != 1 || head == kNone ||
        tiles.numel() != scores() || contains(other_operands_, buffer) ||
        sources_.contains((is_left ? gemm.right : gemm.left).buffer))
      return false;
    other_operands_.push_back((is_left ? gemm.right : gemm.left).buffer);
    for (const int first : {kRowAxis, kColumnAxis}) {
      const int second = kRowAxis + kColumnAxis - first;
      if (tiles.sizes.back() != shape_.extents[second] ||
          address(tiles, first, second) != sources_.at(buffer).element)
        continue;
      products_.emplace_back(position, Product{gemm, is_left, is_left ? second : first, head});
      seen_.push_back(position);
      return true;
    }
    return false;
  }

  bool follow(int position, BufferId buffer) {
    const Node& node = program_.nodes[position];
    if (const auto gemm = Gemm::of(node.call())) return follow_product(position, *gemm, buffer);
    if (node.plain_loop() == nullptr || only_store(*node.loop()) == nullptr) return false;
    const Loop loop = with_sum_rolled_up(*node.loop(), buffer);
    const Op& load = *std::ranges::find_if(
        loop.ops, [&](const Op& op) { return op.is(OpKind::Load) && op.buffer == buffer; });
    const auto map =
        point_accessing(loop, load.index, loop.all_axes(), sources_.at(buffer).element, scores());
    if (!map) return false;
    const Placed placed{loop, *map};
    const Op& store = *only_store(loop);
    if (std::ranges::any_of(loop.ops, &Op::combines_axes)) {
      reductions_.emplace_back(position, placed);
      seen_.push_back(position);
    } else {
      add_member(position, store.buffer, {substitute_axes(store.index, map->values), placed});
    }
    return check_loads(placed);
  }

  std::vector<ValueId> copy(LoopBuilder& builder, const Placed& placed,
                            const std::vector<ValueId>& roots) {
    return copy_values(builder, placed.loop, placed.map, roots, [&](ValueId, Op& op) {
      return op.is(OpKind::Load) && sources_.contains(op.buffer)
                 ? std::optional(value_of(builder, op.buffer))
                 : std::nullopt;
    });
  }

  ValueId load(LoopBuilder& builder, const View& view, int row_axis, int column_axis) const {
    return builder.add({.kind = OpKind::Load,
                        .dtype = program_.buffers[view.buffer].dtype,
                        .buffer = view.buffer,
                        .index = address(view, row_axis, column_axis)});
  }

  static ValueId multiply(LoopBuilder& builder, OpKind kind, ValueId left, ValueId right,
                          int summed) {
    return builder.add({.kind = kind,
                        .dtype = DType::F32,
                        .combine = Combine::Sum,
                        .args = {left, right, kNone},
                        .axes = axis_bit(summed)});
  }

  ValueId scores_of(LoopBuilder& builder, const Gemm& gemm) {
    const auto scaled = [&](ValueId value, double scale) {
      const Scalar rounded = convert(Scalar::of_real(scale), DType::F64, DType::F32);
      return builder.apply(OpKind::Mul, builder.cast(value, DType::F32),
                           builder.constant(rounded, DType::F32));
    };
    const int head = head_axis(gemm.left.sizes.back());
    ValueId value =
        scaled(multiply(builder, OpKind::Score, load(builder, gemm.left, kRowAxis, head),
                        load(builder, gemm.right, head, kColumnAxis), head),
               gemm.alpha);
    if (auto addend = gemm.addend) {
      for (auto* numbers : {&addend->sizes, &addend->strides})
        numbers->insert(numbers->begin(), 3 - addend->strides.size(), 1);
      value = builder.apply(OpKind::Add, value,
                            scaled(load(builder, *addend, kRowAxis, kColumnAxis), gemm.beta));
    }
    return builder.cast(value, program_.buffers[gemm.result.buffer].dtype);
  }

  ValueId value_of(LoopBuilder& builder, BufferId buffer) {
    if (const auto known = inlined_.find(buffer); known != inlined_.end()) return known->second;
    const auto& work = sources_.at(buffer).work;
    const auto* placed = std::get_if<Placed>(&work);
    const ValueId value = placed != nullptr
                              ? copy(builder, *placed, {only_store(placed->loop)->args[0]})[0]
                              : scores_of(builder, std::get<Gemm>(work));
    return inlined_[buffer] = value;
  }

  Loop product_loop(const Product& product) {
    const auto& [gemm, is_left, summed, head] = product;
    const int kept = kRowAxis + kColumnAxis - summed;
    LoopBuilder builder(shape_.device, shape_.extents);
    inlined_.clear();
    const ValueId tiles = value_of(builder, (is_left ? gemm.left : gemm.right).buffer);
    const ValueId other =
        is_left ? load(builder, gemm.right, summed, head) : load(builder, gemm.left, head, summed);
    const DType type = program_.buffers[gemm.result.buffer].dtype;
    const Expr index =
        is_left ? address(gemm.result, kept, head) : address(gemm.result, head, kept);
    builder.add({.kind = OpKind::Store,
                 .dtype = type,
                 .args = {builder.cast(multiply(builder, OpKind::Dot, tiles, other, summed), type),
                          kNone, kNone},
                 .buffer = gemm.result.buffer,
                 .index = index,
                 .axes = index->axes});
    const Loop loop = std::move(builder).finish();
    return summed == kColumnAxis ? loop : with_tiles_transposed(loop);
  }

  // It stands for the members that it has inlined, and waits for what they waited for.
  void add_consumer(int position, std::vector<Loop> loops) {
    ScoreWeb::Consumer& consumer = web_.consumers.emplace_back(ScoreWeb::Consumer{position, {}});
    for (Loop& loop : loops)
      consumer.nodes.push_back(
          {std::move(loop), program_.nodes[position].origins, program_.nodes[position].waits});
    Node& first = consumer.nodes[0];
    for (const auto& [buffer, value] : inlined_) {
      extend(first.origins, program_.nodes[uses_.writers[buffer]].origins);
      extend(first.waits, program_.nodes[uses_.writers[buffer]].waits);
    }
    sort_unique(first.origins);
    sort_unique(first.waits);
  }

  Program& program_;
  const BufferUses& uses_;
  int seed_;
  int64_t enough_items_;
  Loop shape_;  // It has the axes of the tiles, and no ops.
  std::vector<BufferId> buffers_;
  std::vector<BufferId> other_operands_;
  std::map<BufferId, Source> sources_;
  std::vector<int> seen_;
  std::vector<std::pair<int, Product>> products_;
  std::vector<std::pair<int, Placed>> reductions_;
  std::map<BufferId, ValueId> inlined_;  // These are in the loop that is being built.
  bool has_softmax_ = false;
  ScoreWeb web_;
};

}  // namespace

BufferUses::BufferUses(const Program& program)
    : writers(program.buffers.size(), kNone),
      readers(program.buffers.size()),
      is_pinned(program.tied_buffers()) {
  const std::vector<bool> escapes = program.escaping();
  for (BufferId id = 0; id < count(escapes); ++id) is_pinned[id] = is_pinned[id] || escapes[id];
  int epoch = 0;
  for (const Node& node : program.nodes) {
    for (const BufferId id : node.writes()) writers[id] = count(epochs);
    for (const BufferId id : program.reads(node)) push_unique(readers[id], count(epochs));
    epochs.push_back(epoch += node.mutates() ? 1 : 0);
  }
}

std::optional<ScoreWeb> find_score_web(Program& program, const BufferUses& uses, int seed,
                                       int64_t enough_items) {
  return WebFinder(program, uses, seed, enough_items).run();
}

}  // namespace fw
