#include "tiling/attention/tiling.h"

#include <algorithm>

#include "support/arithmetic.h"
#include "tiling/target.h"

namespace fw {
namespace {

constexpr int kWidePanel = 128;
constexpr int kNarrowPanel = 64;
// The swizzle needs this alignment, and the rings' mbarriers and messages take so much.
constexpr int kAlignment = 1024;
constexpr int kControlBytes = 384;
constexpr int kWarpsOfGroup = 4;

}  // namespace

int padded_width(Expr width) { return static_cast<int>(ceil_quotient(width->hint, 16) * 16); }

int64_t AttentionTiling::shared_bytes() const {
  return kAlignment + kControlBytes + int64_t{item_stages} * item_bytes +
         int64_t{step_stages} * (step_bytes + column_bytes());
}

int AttentionTiling::registers() const {
  if (moves_registers()) return warpgroups == 2 ? 232 : 160;
  // Each quarter of an SM has its own register file.
  const auto warps = static_cast<int>(ceil_quotient(blocks_per_sm * threads() / kWarp, 4));
  return std::min(248, kRegistersPerSm / 4 / kWarp / warps / 8 * 8);
}

void AttentionTiling::lay_out(const Loop& loop) {
  parallel_threads = (warpgroups * kWarpsOfGroup + (moves_registers() ? kWarpsOfGroup : 1)) * kWarp;
  tiles.clear();
  item_bytes = step_bytes = 0;
  const auto side = [&](int axis) {
    if (axis == kRowAxis) return tile_rows();
    return axis == kColumnAxis ? tile_columns : static_cast<int>(loop.extents[axis]->hint);
  };
  for (const TileOperand& operand : program.operands) {
    SharedTile tile{side(operand.line_axis), side(operand.inner_axis), 0, 0};
    const int size = size_of(loop.ops[operand.load].dtype);
    // TMA is slow for each panel that starts within a sector, as those of a head of 72 do.
    const bool wants_few_panels = uses_wgmma && operand.is_multiplied() &&
                                  tile.width * size > kWidePanel &&
                                  tile.width * size % kSectorBytes != 0;
    const int unit = size == 4 || wants_few_panels ? kWidePanel : kNarrowPanel;
    const auto line_bytes =
        static_cast<int>(ceil_quotient(int64_t{tile.width} * size, unit) * unit);
    tile.panel_bytes = line_bytes % kWidePanel == 0 ? kWidePanel : kNarrowPanel;
    tile.bytes = tile.lines * line_bytes;
    int& used = operand.is_streamed ? step_bytes : item_bytes;
    tile.offset = used;
    used += tile.bytes;
    tiles.push_back(tile);
  }
}

}  // namespace fw
