#include "userkernel/site_writer.h"

#include "ir/rewrite.h"
#include "support/containers.h"

namespace fw {
namespace {

using triton::Access;
using triton::kFirstLaneAxis;

constexpr double kSectorBytes = 32;
// Each element runs a whole block of Philox, where our own kernels share one.
constexpr double kOpsForRandomBits = 70;
// A computed operand of a matmul goes through registers, and its load is no longer pipelined.
constexpr double kOpsForLostPipeline = 24;

// Gives the least distance in memory between two neighbouring elements of a tile.
double lane_distance(Expr index) {
  std::vector<Expr> origin(triton::kAxes);
  const Expr plain = without_assumptions(index);
  const int64_t first = substitute_axes(plain, origin)->hint;
  double least = 0;
  for (const int axis : axes_in(plain->axes & ~first_axes(kFirstLaneAxis))) {
    origin[axis] = 1;
    const auto distance =
        std::abs(static_cast<double>(substitute_axes(plain, origin)->hint - first));
    if (distance > 0 && (least == 0 || distance < least)) least = distance;
    origin[axis] = 0;
  }
  return least;
}

double points_of(const Access& access, AxisSet lanes) {
  double points = 1;
  for (int axis = 0; axis < triton::kAxes; ++axis) {
    if (axis < kFirstLaneAxis || has_axis(lanes, axis))
      points *= static_cast<double>(access.extents[axis]->hint);
  }
  return points;
}

}  // namespace

SiteWriter::SiteWriter(Inspection& inspection, int config, const Inspection::Site& site,
                       triton::Additions& additions, AddedWork& work)
    : inspection_(inspection),
      buffers_(inspection.buffers),
      config_(config),
      access_(*site.access),
      index_(with_bounds(site.index.value(), access_.mask, inspection.assumptions)),
      out_(access_, additions, inspection.assumptions),
      work_(work),
      live_(out_.mask()) {}

void SiteWriter::count_traffic(BufferId buffer, Expr index, double sign, bool has_every_lane) {
  const double size = size_of(buffers_[buffer].dtype);
  const double touched = size * points_of(access_, has_every_lane ? ~AxisSet{0} : index->axes);
  const double fresh =
      std::min(touched, size * static_cast<double>(buffers_[buffer].layout.numel()->hint));
  const double waste = std::clamp(lane_distance(index), 1.0, kSectorBytes / size);
  work_.memory_bytes += sign * fresh;
  work_.cache_bytes += sign * (touched * waste - fresh);
}

triton::Tile SiteWriter::load(BufferId buffer, Expr index, const std::optional<Tile>& own_mask) {
  // A mask of the index's own may vary along fewer dimensions than the user's.
  std::optional<Tile> mask;
  const bool is_inside = is_in_range(index, buffers_[buffer].layout.reach());
  for_each_part(is_inside ? index : 0, [&](Expr part) {
    if (!part.is(Expr::Kind::Within)) return;
    const Expr value = without_assumptions(part->operands[0]);
    if (!inspection_.assumptions.is_nonnegative(value)) mask = out_.both(mask, out_.test(value));
    mask = out_.both(mask, out_.test(part->operands[1] - 1 - value));
  });
  if (!is_inside) mask = out_.both(live_, own_mask);
  count_traffic(buffer, index, 1, !is_inside);
  return out_.load(whole(buffer), buffers_[buffer].dtype, index, mask);
}

std::optional<triton::Tile> SiteWriter::stored_here(BufferId buffer, Expr index) {
  const auto is_here = [&](const Inspection::Site& site) {
    const Access& other = *site.access;
    return other.block == access_.block && &other <= &access_ && other.extents == access_.extents &&
           other.type().shape == access_.type().shape && other.mask.terms == access_.mask.terms &&
           site.index && without_assumptions(*site.index) == without_assumptions(index);
  };
  const auto stores = inspection_.sites(config_, buffer, Access::Kind::Write);
  const auto found = std::ranges::find_if(stores, is_here);
  if (found == stores.end() || !inspection_.covers(buffer)) return std::nullopt;
  return triton::Fragment::operand(*found->access, 1);
}

std::optional<triton::Tile> SiteWriter::run(const Loop& loop, const std::vector<ValueId>& roots,
                                            const std::vector<Expr>& point, bool reads_outputs) {
  const std::vector<bool> needed = loop.needed_by(roots);
  std::vector<Tile> values(loop.ops.size());
  for (ValueId id = 0; id < loop.size(); ++id) {
    if (!needed[id]) continue;
    Op op = loop.ops[id];
    op.index = substitute_axes(op.index, point);
    const auto mask = op.mask == kNone ? std::nullopt : std::optional(values[op.mask]);
    if (op.is(OpKind::Store)) {
      count_traffic(op.buffer, op.index, 1, true);
      out_.store(whole(op.buffer), op.dtype, op.index, out_.packed(values[op.args[0]], op.dtype),
                 out_.both(live_, mask));
    } else if (op.is(OpKind::Load)) {
      const bool is_output = reads_outputs && inspection_.may_change(op.buffer);
      const auto stored =
          is_output ? stored_here(op.buffer, op.index) : load(op.buffer, op.index, mask);
      if (!stored) return std::nullopt;
      values[id] = out_.unpacked(*stored, op.dtype);
    } else {
      std::vector<Tile> operands;
      for_each_input(op, [&](ValueId input) { operands.push_back(values[input]); });
      values[id] =
          out_.compute(op, operands, operands.empty() ? op.dtype : loop.ops[op.args[0]].dtype);
      const double ops = op.is(OpKind::Random) ? kOpsForRandomBits : info(op.kind).cost;
      if (op.support != 0) work_.ops += ops * points_of(access_, ~AxisSet{0});
    }
  }
  return values[roots.back()];
}

bool SiteWriter::replace_load(const SplicePlan::Prologue& prologue) {
  const Buffer& buffer = buffers_[prologue.source];
  count_traffic(prologue.buffer, index_, -1, true);
  // What the user's kernel reads beyond its tensor is harmless there, but need not be in ours.
  for (const Expr term : {index_, buffer.layout.reach() - 1 - index_}) {
    if (!is_nonnegative(term)) live_ = out_.both(live_, out_.test(without_assumptions(term)));
  }
  if (!prologue.loop) {
    out_.stand_in_for_load(load(prologue.source, index_, std::nullopt));
    return true;
  }
  const Loop& loop = *prologue.loop;
  const Op& store = *std::ranges::find_if(
      loop.ops, [&](const Op& op) { return op.is(OpKind::Store) && op.buffer == prologue.source; });
  const auto point = point_accessing(loop, store.index, store.axes, index_, buffer.layout.numel());
  auto value = point ? run(loop, {store.args[0]}, point->values, false) : std::nullopt;
  if (!value) return false;
  // Folded with a constant, the user's product might round before the sum that follows it.
  if (loop.ops[store.args[0]].is(OpKind::Constant)) value = out_.opaque(*value, buffer.dtype);
  if (inspection_.analysis(config_).has_matmuls)
    work_.ops += kOpsForLostPipeline * points_of(access_, ~AxisSet{0});
  out_.stand_in_for_load(out_.packed(*value, buffer.dtype));
  return true;
}

bool SiteWriter::follow_store(const SplicePlan::Epilogue& epilogue) {
  const Loop& loop = epilogue.loop;
  const Op& load = *std::ranges::find_if(
      loop.ops, [&](const Op& op) { return op.is(OpKind::Load) && op.buffer == epilogue.buffer; });
  const auto point = point_accessing(loop, load.index, loop.all_axes(), index_,
                                     buffers_[epilogue.buffer].layout.numel());
  return point && run(loop, loop.effects(), point->values, true);
}

}  // namespace fw
