// The products of a tile program. A tile is an array of lines, each a few vectors along the rows.
namespace fw {

// Does so many lines of `multiply`, with their sums in registers.
template <int Lines, bool Adds, int Vectors, class V>
FW_INLINE void multiply_lines(V (*to)[Vectors], const f32* scalars, idx pitch, idx step,
                              const V (*from)[Vectors], idx depth) {
  V sums[Lines][Vectors];
  FW_UNROLL for (int line = 0; line < Lines; ++line) {
    FW_UNROLL for (int v = 0; v < Vectors; ++v) sums[line][v] = Adds ? to[line][v] : V{};
  }
  for (idx k = 0; k < depth; ++k) {
    FW_UNROLL for (int line = 0; line < Lines; ++line) {
      const V scalar = fill<V>(scalars[line * pitch + k * step]);
      FW_UNROLL for (int v = 0; v < Vectors; ++v) sums[line][v] =
          fma(scalar, from[k][v], sums[line][v]);
    }
  }
  FW_UNROLL for (int line = 0; line < Lines; ++line) {
    FW_UNROLL for (int v = 0; v < Vectors; ++v) to[line][v] = sums[line][v];
  }
}

// Sets each line of `to`, or adds to it: the sum over k of scalars[line * pitch + k * step] *
// from[k].
template <bool Adds, int Vectors, class V>
__attribute__((noinline)) void multiply(V (*to)[Vectors], idx lines, const f32* scalars, idx pitch,
                                        idx step, const V (*from)[Vectors], idx depth) {
  idx line = 0;
  for (; line + 6 <= lines && lines - line != 8; line += 6)
    multiply_lines<6, Adds>(to + line, scalars + line * pitch, pitch, step, from, depth);
  for (; line + 4 <= lines; line += 4)
    multiply_lines<4, Adds>(to + line, scalars + line * pitch, pitch, step, from, depth);
  for (; line < lines; ++line)
    multiply_lines<1, Adds>(to + line, scalars + line * pitch, pitch, step, from, depth);
}

// Copies a matrix to dense float32.
template <int N, class S>
FW_INLINE void widen_lines(f32* to, const S* from, idx pitch, idx step, idx lines, idx width) {
  for (idx line = 0; line < lines; ++line, to += width, from += pitch) {
    idx at = 0;
    for (; step == 1 && at + N <= width; at += N) store(to + at, load<N>(from + at));
    for (; at < width; ++at) store(to + at, load<1>(from + at * step));
  }
}

// Makes a tile of a matrix whose lines are rows. Rows past the last are zeros.
template <int Vectors, class V, class S>
FW_INLINE void transpose_rows(V (*to)[Vectors], const S* from, idx pitch, idx step, idx rows,
                              idx width) {
  constexpr int kRows = Vectors * lanes_of<V>;
  for (idx row = 0; row < kRows; ++row) {
    for (idx at = 0; at < width; ++at)
      to[at][row / lanes_of<V>][row % lanes_of<V>] =
          row < rows ? load<1>(from + row * pitch + at * step)[0] : 0;
  }
}

}  // namespace fw
