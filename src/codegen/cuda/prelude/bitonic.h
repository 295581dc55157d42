// A bitonic sort of a row that lies in registers. Each merge first compares mirrored positions, so
// that every comparison puts the lesser value first.
namespace fw {

template <int N, class T>
FW_INLINE void order_own_pairs(T (&values)[N], int difference) {
  FW_UNROLL for (int i = 0; i < N; ++i) {
    if ((i ^ difference) < i) continue;
    const T first = values[i];
    const T second = values[i ^ difference];
    values[i] = second < first ? second : first;
    values[i ^ difference] = second < first ? first : second;
  }
}

// Compares with the thread whose index differs by `difference`. Other warps go through `exchange`.
template <int Threads, bool Mirrors, int N, class T>
FW_INLINE void order_with_thread(T (&values)[N], u32 difference, T* exchange) {
  const u32 partner = thread_index() ^ difference;
  T theirs[N];
  if (Threads > 32 && difference >= 32) {
    FW_ELEMENTS(N) exchange[e * Threads + thread_index()] = values[e];
    barrier();
    FW_ELEMENTS(N) theirs[e] = exchange[(Mirrors ? N - 1 - e : e) * Threads + partner];
    barrier();
  } else {
    FW_ELEMENTS(N) theirs[e] = shuffle(values[Mirrors ? N - 1 - e : e], partner % 32);
  }
  FW_ELEMENTS(N) {
    if ((theirs[e] < values[e]) == (thread_index() < partner)) values[e] = theirs[e];
  }
}

// Each of a row's threads has N neighbours. More than a warp of them must be the whole block.
template <int Threads, int N, class T>
FW_INLINE void sort_row(T (&values)[N]) {
  FW_SHARED T exchange[Threads > 32 ? Threads * N : 1];
  FW_UNROLL for (int run = 2; run <= N; run *= 2) {
    order_own_pairs(values, run - 1);
    FW_UNROLL for (int step = run / 4; step > 0; step /= 2) order_own_pairs(values, step);
  }
  FW_ROLLED for (u32 run = 2; run <= Threads; run *= 2) {
    order_with_thread<Threads, true>(values, run - 1, exchange);
    FW_ROLLED for (u32 step = run / 4; step > 0; step /= 2)
        order_with_thread<Threads, false>(values, step, exchange);
    FW_UNROLL for (int step = N / 2; step > 0; step /= 2) order_own_pairs(values, step);
  }
}

}  // namespace fw
