#include "codegen/cuda/attention/writer.h"

#include <cuda.h>

#include "support/containers.h"
#include "support/text.h"

namespace fw {
namespace {

// The map's planes lie one vector apart, so any aligned start is a plane.
MappedTensor map_of(const EntryWriter& w, const TileOperand& operand, const SharedTile& tile) {
  constexpr int kVector = 8;
  const Op& load = w.loop.ops[operand.load];
  const Expr lines = w.loop.extents[operand.line_axis];
  Layout layout{{1, lines, w.loop.extents[operand.inner_axis]},
                {kVector, lines == 1 ? kVector : operand.pitch, 1}};
  if (operand.start != 0)
    layout.sizes[0] = floor_div(w.kernel.reach(load.buffer) - layout.reach(), kVector) + 1;
  return {load.buffer,
          {load.dtype == DType::F16 ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16
                                    : CU_TENSOR_MAP_DATA_TYPE_BFLOAT16,
           size_of(load.dtype),
           tile.panel_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
           {1, static_cast<uint32_t>(tile.lines), static_cast<uint32_t>(tile.panel_bytes / 2)}},
          std::move(layout)};
}

void clear_tickets(EntryWriter& w) {
  w.code.workspace_bytes = 16;
  w.begin(1, kWarp, false, false);
  w.out.line("fw::put(workspace, fw::u32(0));");
  w.out.close();
}

}  // namespace

Expr AttentionWriter::items() const {
  return w.elements(program.batch_axes) * row_tiles() *
         (program.streams_columns ? 1 : column_tiles());
}

Expr AttentionWriter::steps() const {
  return w.elements(program.outer_axes) * (program.streams_columns ? column_tiles() : 1);
}

// Under a causal mask the longest items come first, and each starts on the diagonal.
TilePlace AttentionWriter::locate_item(Point root, Expr item) {
  const auto named = [&](std::string_view name, Expr value, Expr extent) {
    return w.body.declare(root, name, w.text(value, root), extent);
  };
  const Expr batch = w.elements(program.batch_axes);
  const Expr across = program.streams_columns ? 1 : column_tiles();
  const int section = tiling.batch_section;
  const Expr first = floor_div(item, row_tiles() * across * section) * section;
  const Expr within = mod(item, row_tiles() * across * section);
  const Expr height = is_multiple(batch, section) ? section : max(1, min(batch - first, section));
  const Expr tile = named("tile", floor_div(within, height), row_tiles() * across);
  w.body.locate(root, named("batch", first + mod(within, height), batch), program.batch_axes);
  const Expr down = floor_div(tile, across);
  const Expr row =
      named("row_tile", program.is_transposed(loop) ? down : row_tiles() - 1 - down, row_tiles());
  return {std::move(root), row, mod(tile, across)};
}

TilePlace AttentionWriter::locate_step(TilePlace item, const std::string& step) {
  item.point = item.point.nested("_s");
  const Expr number = w.body.declare(item.point, "step", step, steps());
  const Expr across = program.streams_columns ? column_tiles() : 1;
  w.body.locate(item.point, floor_div(number, across), program.outer_axes);
  if (!program.streams_columns) return item;
  const Expr along =
      program.is_transposed(loop) ? mod(number, across) : across - 1 - mod(number, across);
  item.column_tile = w.body.declare(item.point, "column_tile", w.text(along, item.point), across);
  return item;
}

std::string AttentionWriter::tile_of(ValueId load, std::string_view stage) const {
  const SharedTile& tile = tiling.tiles[&program.operand(load) - program.operands.data()];
  return cat("Tile", load, "{", stage, " + ", tile.offset, "}");
}

std::string AttentionWriter::column_values(int place) const {
  return cat("reinterpret_cast<", tag_of(loop.ops[program.column_values[place]].dtype),
             "*>(steps.current_columns() + ", 8 * tiling.tile_columns * place, ")");
}

void write_kernel(EntryWriter& w, const AttentionTiling& tiling) {
  AttentionWriter writer(w, tiling);
  const std::vector<TileOperand>& operands = tiling.program.operands;
  for (int i = 0; tiling.uses_wgmma && i < count(operands); ++i)
    w.code.tensor_maps.push_back(map_of(w, operands[i], tiling.tiles[i]));
  if (writer.takes_tickets()) clear_tickets(w);
  const Point root =
      w.begin_before_waiting(min(writer.items(), tiling.most_blocks), tiling.threads());
  w.code.launches.back().dynamic_shared_bytes = tiling.shared_bytes();
  for (int i = 0; i < count(operands); ++i) {
    const SharedTile& tile = tiling.tiles[i];
    w.out.line("using Tile", operands[i].load, " = fw::Tile<",
               tag_of(w.loop.ops[operands[i].load].dtype), ", ", tile.lines, ", ", tile.width, ", ",
               tile.panel_bytes, ">;");
  }
  const int warps = 4 * tiling.warpgroups;
  for (int map = 0; map < count(w.code.tensor_maps); ++map)
    w.out.line("if (thread == ", warps * kWarp, ") fw::prefetch_map(maps.of[", map, "]);");
  w.out.line("fw::Rings<", tiling.item_stages, ", ", tiling.item_bytes, ", ", tiling.step_stages,
             ", ", tiling.step_bytes, ", ", tiling.column_bytes(), ", ",
             tiling.uses_wgmma ? "true" : "false", "> rings(", warps, ");");
  w.wait_for_launch_before();
  w.out.line("auto& items = rings.items;");
  w.out.line("auto& steps = rings.steps;");
  w.out.line("const fw::u32 warp = fw::shuffle_word(thread / 32, 0);");
  w.out.open("if (warp < ", warps, ")");
  if (tiling.moves_registers()) w.out.line("fw::setmaxnreg_inc<", tiling.registers(), ">();");
  write_warpgroups(writer, root);
  w.out.close();
  w.out.open("else");
  if (tiling.moves_registers())
    w.out.line("fw::setmaxnreg_dec<", tiling.warpgroups == 2 ? 40 : 32, ">();");
  w.out.open("if (warp == ", warps, ")");
  write_fetching_warp(writer, root);
  for (int depth = 0; depth < 3; ++depth) w.out.close();
}

}  // namespace fw
