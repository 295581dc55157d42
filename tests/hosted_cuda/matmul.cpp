// A GPU's matrix instructions, mbarriers and TMA, for the fibers of fibers.cpp.
//
// TMA copies and wgmma happen as late as they may, so a missing wait, or a stage that is handed
// back too early, gives wrong values.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <vector>

extern "C" {
unsigned hosted_thread_index();
const unsigned* hosted_exchange(unsigned word);
void hosted_check_access(const void* address, unsigned long size, unsigned long alignment);
char* hosted_dynamic_shared_memory();
void hosted_note_progress();
void hosted_yield();
void hosted_fail(const char* message);
unsigned hosted_shared_address(const void* pointer);
unsigned hosted_round_to_tf32(unsigned bits);
}

namespace {

constexpr unsigned kWarp = 32;
constexpr int kMostThreads = 1024;
constexpr unsigned kLineBytes = 128;
constexpr unsigned kSliceBytes = 32;
// A kernel must not count on more alignment than this.
constexpr unsigned kFirstSharedAddress = 16;

enum class Type : uint8_t { BF16, F16, TF32, E4M3, E5M2 };

unsigned size_of(Type type) { return type == Type::TF32 ? 4 : type > Type::TF32 ? 1 : 2; }

float widened(Type type, const void* element) {
  uint32_t bits = 0;
  std::memcpy(&bits, element, size_of(type));
  if (type == Type::E4M3) {
    const float size = std::bit_cast<float>((bits & 0x80U) << 24U | (bits & 0x7fU) << 20U);
    return (bits & 0x7fU) == 0x7f ? NAN : size * 0x1p120F;
  }
  if (type == Type::E5M2) bits <<= 8U;
  if (type == Type::BF16 || type == Type::TF32)
    return std::bit_cast<float>(type == Type::BF16 ? bits << 16U : bits & ~0x1fffU);
  const unsigned exponent = bits >> 10U & 31U;
  const unsigned rest = exponent == 31 ? 0x7f800000U : 0;
  return std::bit_cast<float>((bits & 0x8000U) << 16U | (bits & 0x7fffU) << 13U | rest) * 0x1p112F;
}

using Words = std::array<unsigned, 6>;

std::array<unsigned, kMostThreads> rounds;

// Gives the words of all lanes of the warp.
const std::array<Words, kWarp>& exchange(const Words& mine) {
  static std::array<std::array<std::array<Words, kWarp>, 2>, kMostThreads / kWarp> by_warp;
  const unsigned thread = hosted_thread_index();
  auto& words = by_warp[thread / kWarp][rounds[thread]++ % 2];
  words[thread % kWarp] = mine;
  hosted_exchange(0);
  return words;
}

char* at_shared(unsigned address) {
  return hosted_dynamic_shared_memory() + (address - kFirstSharedAddress);
}
char* swizzled(unsigned address, unsigned line_bytes) {
  return at_shared(address ^ (address / kLineBytes % (line_bytes / 16) * 16));
}

struct MBarrier {
  uint16_t members;
  uint16_t missing;
  uint32_t phase : 1;
  int32_t missing_bytes : 31;

  void open_if_complete() {
    hosted_note_progress();
    if (missing != 0 || missing_bytes != 0) return;
    missing = members;
    phase ^= 1U;
  }
};

// The layout that HostedCudaDevice::tensor_map writes, from the outermost dimension on.
struct TensorMap {
  const char* address;
  int64_t element_bytes;
  std::array<int64_t, 3> sizes;
  std::array<int64_t, 3> strides;
  std::array<int64_t, 3> box;
};

struct BoxCopy {
  unsigned to;
  TensorMap map;
  std::array<int64_t, 3> corner;
  MBarrier* mbarrier;

  void land() const {
    const int64_t size = map.element_bytes;
    for (int64_t element = 0; element < map.box[1] * map.box[2]; ++element) {
      const std::array at = {corner[0], corner[1] + element / map.box[2],
                             corner[2] + element % map.box[2]};
      const char* from = map.address;
      bool is_inside = true;
      for (int dim = 0; dim < 3; ++dim) {
        is_inside &= at[dim] >= 0 && at[dim] < map.sizes[dim];
        from += at[dim] * map.strides[dim] * size;
      }
      uint32_t bits = 0;
      if (is_inside) hosted_check_access(from, size, size);
      if (is_inside) std::memcpy(&bits, from, size);
      if (size == 4) bits = hosted_round_to_tf32(bits);
      std::memcpy(swizzled(to + element * size, map.box[2] * size), &bits, size);
    }
    mbarrier->missing_bytes -= static_cast<int32_t>(map.box[1] * map.box[2] * size);
    mbarrier->open_if_complete();
  }
};

using Slice = std::array<float, kSliceBytes>;

struct Lines {
  uint64_t description;
  bool is_transposed;

  [[nodiscard]] Slice read(Type type, unsigned line) const {
    const auto field = [&](unsigned shift) { return (description >> shift & 0x3fffU) * 16; };
    const unsigned line_bytes = description >> 62U == 1 ? kLineBytes : kLineBytes / 2;
    const unsigned side = line_bytes / 2;
    Slice values = {};
    for (unsigned depth = 0; depth < kSliceBytes / size_of(type); ++depth) {
      const unsigned outer = is_transposed ? depth : line;
      const auto inner =
          is_transposed ? line / side * field(16) + line % side * 2UL : 1UL * depth * size_of(type);
      values[depth] = widened(
          type, swizzled(field(0) + outer / 8 * field(32) + 1UL * outer % 8 * line_bytes + inner,
                         line_bytes));
    }
    return values;
  }
};

struct Multiply {
  Type type;
  Type right_type;
  unsigned columns;
  float* acc;
  Lines left;
  Lines right;
  int group;
  bool adds = true;
  std::optional<std::array<Slice, 2>> own_rows = {};  // They take the place of `left`.

  void run() const {
    const unsigned thread = hosted_thread_index() % (4 * kWarp);
    const unsigned first_row = thread / kWarp * 16 + thread % kWarp / 4;
    const auto rows = own_rows
                          ? *own_rows
                          : std::array{left.read(type, first_row), left.read(type, first_row + 8)};
    if (!adds) std::fill_n(acc, columns / 2, 0);
    for (unsigned own = 0; own < columns / 4; ++own) {
      const auto column = right.read(right_type, own / 2 * 8 + thread % 4 * 2 + own % 2);
      for (unsigned half = 0; half < 2; ++half) {
        float& sum = acc[own / 2 * 4 + half * 2 + own % 2];
        for (unsigned depth = 0; depth < kSliceBytes / size_of(type); ++depth)
          sum += rows[half][depth] * column[depth];
      }
    }
  }
};

struct Multiplier {
  std::vector<Multiply> waiting;
  int groups = 0;
};

std::vector<BoxCopy> copies;
std::array<Multiplier, kMostThreads> mma_warps;

}  // namespace

extern "C" {

void hosted_forget_matrix_work() {
  copies.clear();
  mma_warps = {};
  rounds = {};
}

unsigned hosted_shared_address(const void* pointer) {
  return static_cast<const char*>(pointer) - hosted_dynamic_shared_memory() + kFirstSharedAddress;
}

unsigned hosted_round_to_tf32(unsigned bits) {
  return std::isnan(std::bit_cast<float>(bits)) ? 0x7fffe000U : (bits + 0x1000U) & ~0x1fffU;
}

void hosted_ldmatrix(unsigned* into, const void* row, bool transposes) {
  hosted_check_access(row, 16, 16);
  Words mine = {};
  std::memcpy(mine.data(), row, 16);
  const auto& rows = exchange(mine);
  const unsigned lane = hosted_thread_index() % kWarp;
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const auto half = [&](unsigned line) {
      return rows[matrix * 8 + line][lane / 8] >> (lane / 4 % 2 * 16) & 0xffffU;
    };
    into[matrix] = transposes ? half(lane % 4 * 2) | half(lane % 4 * 2 + 1) << 16U
                              : rows[matrix * 8 + lane / 4][lane % 4];
  }
}

void hosted_mma_sync(int type, float* acc, const unsigned* left, unsigned near, unsigned far) {
  const auto& all = exchange({left[0], left[1], left[2], left[3], near, far});
  const unsigned lane = hosted_thread_index() % kWarp;
  const auto own_type = static_cast<Type>(type);
  for (unsigned sum = 0; sum < 4; ++sum) {
    for (unsigned byte = 0; byte < kSliceBytes; byte += size_of(own_type)) {
      const auto element = [&](unsigned line, unsigned word) {
        const unsigned bits = all[line * 4 + byte % 16 / 4][word] >> (byte % 4 * 8);
        return widened(own_type, &bits);
      };
      acc[sum] += element(lane / 4, byte / 16 * 2 + sum / 2) *
                  element(lane % 4 * 2 + sum % 2, 4 + byte / 16);
    }
  }
}

void hosted_mbarrier_init(void* mbarrier, unsigned members) {
  hosted_check_access(mbarrier, sizeof(MBarrier), sizeof(MBarrier));
  *static_cast<MBarrier*>(mbarrier) = {static_cast<uint16_t>(members),
                                       static_cast<uint16_t>(members), 0, 0};
}

void hosted_arrive(void* mbarrier, unsigned expected_bytes) {
  MBarrier& own = *static_cast<MBarrier*>(mbarrier);
  if (own.missing-- == 0) hosted_fail("more threads arrive at an mbarrier than it has members");
  own.missing_bytes += static_cast<int32_t>(expected_bytes);
  own.open_if_complete();
}

void hosted_mbarrier_wait(void* mbarrier, unsigned phase) {
  while (static_cast<MBarrier*>(mbarrier)->phase == phase) {
    const auto landed = std::erase_if(copies, [&](const BoxCopy& copy) {
      if (copy.mbarrier == mbarrier) copy.land();
      return copy.mbarrier == mbarrier;
    });
    if (landed == 0) hosted_yield();
  }
  hosted_note_progress();
}

void hosted_tma_load(void* to, const void* map, int x, int y, int z, void* mbarrier) {
  BoxCopy copy{hosted_shared_address(to), {}, {z, y, x}, static_cast<MBarrier*>(mbarrier)};
  std::memcpy(&copy.map, map, sizeof copy.map);
  const auto& [address, size, sizes, strides, box] = copy.map;
  const int64_t offsets = std::bit_cast<int64_t>(address) | (strides[0] | strides[1] | x) * size;
  const int64_t line_bytes = box[2] * size;
  if (offsets % 16 != 0 || copy.to % 1024 != 0 ||
      (line_bytes != kLineBytes && 2 * line_bytes != kLineBytes) || box[1] > 256 || sizes[0] < 1 ||
      sizes[1] < 1 || sizes[2] < 1)
    hosted_fail("TMA does not take this box");
  hosted_check_access(to, box[1] * line_bytes, 16);
  std::memset(to, 0xff, box[1] * line_bytes);
  copies.push_back(copy);
}

void hosted_wgmma(int type, int columns, float* acc, unsigned long long left,
                  unsigned long long right, bool transposes_left, bool transposes_right,
                  bool adds) {
  Multiplier& own = mma_warps[hosted_thread_index()];
  own.waiting.push_back({static_cast<Type>(type % 256),
                         static_cast<Type>(type < 256 ? type : type / 256),
                         static_cast<unsigned>(columns),
                         acc,
                         {left, transposes_left},
                         {right, transposes_right},
                         own.groups,
                         adds});
}

void hosted_wgmma_from_registers(int type, int columns, float* acc, const unsigned* left,
                                 unsigned long long right) {
  const auto& all = exchange({left[0], left[1], left[2], left[3]});
  const unsigned quad = hosted_thread_index() % kWarp / 4 * 4;
  std::array<Slice, 2> rows = {};
  for (unsigned half = 0; half < 2; ++half) {
    for (unsigned depth = 0; depth < kSliceBytes / 2; ++depth) {
      const unsigned bits = all[quad + depth % 8 / 2][depth / 8 * 2 + half] >> (depth % 2 * 16);
      rows[half][depth] = widened(static_cast<Type>(type), &bits);
    }
  }
  hosted_wgmma(type, columns, acc, 0, right, false, true, true);
  mma_warps[hosted_thread_index()].waiting.back().own_rows = rows;
}

void hosted_wgmma_commit() { ++mma_warps[hosted_thread_index()].groups; }

void hosted_wgmma_wait(int pending) {
  Multiplier& own = mma_warps[hosted_thread_index()];
  std::erase_if(own.waiting, [&](const Multiply& multiply) {
    const bool is_due = multiply.group < own.groups - pending;
    if (is_due) multiply.run();
    return is_due;
  });
  hosted_exchange(0);
}
}
