// Moving a stretch of one row between memory and registers.
//
// An array is (images, height, width, kChannels), and a thread works on kLanes numbers per pixel.
// They are neighbouring channels, which one instruction moves. With one channel they are
// neighbouring images, and one instruction moves several pixels of each.
#pragma once

#include "geometry.cuh"

constexpr bool kPlanar = kChannels == 1;

struct Byte {
  static constexpr int kBytes = 1;
};

// Where a thread works: its first image and channel, its tile of columns, and its first step.
struct Place {
  int image, channel, tile, step;
};

// Columns `tile * Pitch + Offset` and the `Count - 1` after it, for one of `Tiles` tiles.
template <class Type, int Height, int Width, int Tiles, int Pitch, int Offset, int Count>
class Row {
  static constexpr int kPerWord = 4 / Type::kBytes, kBits = 8 * Type::kBytes;
  // A chunk is what one instruction moves. It lies wholly inside the array or wholly outside.
  static constexpr int kChunk = kPlanar ? gcd(gcd(Width, Pitch), 4 * kPerWord) : kLanes;
  static constexpr int kChunkColumns = kPlanar ? kChunk : 1, kPlanes = kPlanar ? kLanes : 1;
  static constexpr int kStart = floor_div(Offset, kChunkColumns) * kChunkColumns;
  static constexpr int kChunks = ceil_div(Offset + Count - kStart, kChunkColumns);
  static constexpr int kWords = ceil_div(kChunk, kPerWord);
  using Chunk = Memory<kChunk * Type::kBytes>;

 public:
  static bool has_column(const Place& at, int column) { return holds(at, Offset + column); }

  // Whatever lies outside the array, or is not `wanted`, is `fill`.
  static Row load(const void* array, const Place& at, int row, bool wanted, Word fill = 0) {
    Row loaded;
    wanted &= within(row, Height);
    const Chunk* origin = static_cast<const Chunk*>(array) + first_chunk(at, row);
    UNROLLED for (int plane = 0; plane < kPlanes; ++plane) {
      UNROLLED for (int n = 0; n < kChunks; ++n) {
        Chunk chunk;
        UNROLLED for (int w = 0; w < kWords; ++w) chunk.words[w] = fill;
        if (wanted && holds(at, kStart + n * kChunkColumns)) chunk = origin[distance(plane, n)];
        UNROLLED for (int w = 0; w < kWords; ++w) loaded.words_[plane][n][w] = chunk.words[w];
      }
    }
    return loaded;
  }

  float number(int column, int lane) const {
    return Type::widened(word(column, lane), index(column, lane) % kPerWord);
  }

  Word bits(int column, int lane) const {
    return word(column, lane) >> index(column, lane) % kPerWord * kBits & ~0u >> (32 - kBits);
  }

  // The word that starts with `lane`. A lone half is doubled.
  Word packed(int column, int lane) const {
    if (kPerWord == 1 || (!kPlanar && kLanes > 1)) return word(column, lane);
    int half = index(column, lane) % 2;
    return __byte_perm(word(column, lane), word(column, lane + (kLanes > 1)),
                       half ? 0x7632 : 0x5410);
  }

  // `number(column, lane)` gives what to store.
  template <class Number>
  static void store_numbers(void* array, const Place& at, int row, Number number) {
    store(array, at, row, [&](int column, int lane) {
      bool pair = kPerWord == 2 && kChunk > 1;
      return Type::rounded(number(column, lane),
                           number(column + (pair && kPlanar), lane + (pair && !kPlanar)));
    });
  }

  // Stores the start of each slot of `slots[column]`, whose words have `Slots` lanes each.
  template <int Slots, int Words>
  static void store_slots(void* array, const Place& at, int row,
                          const Word (&slots)[Count][Words]) {
    store(array, at, row, [&](int column, int lane) {
      Word word = slots[column][lane / Slots] >> lane % Slots * (32 / Slots);
      UNROLLED for (int n = 1; n < lesser(kChunk, kPerWord); ++n) {
        int next = kPlanar ? lane : lane + n;
        // Each digit names a byte of `word`, or from 4 on one of the slots.
        int from = 4 + next % Slots * (4 / Slots), shift = 4 * n * Type::kBytes;
        int mask = Type::kBytes == 1 ? 0xf : 0xff, digits = (from | (from + 1) << 4) & mask;
        word = __byte_perm(word, slots[column + n * kPlanar][next / Slots],
                           (0x3210 & ~(mask << shift)) | digits << shift);
      }
      return word;
    });
  }

 private:
  template <class WordAt>
  static void store(void* array, const Place& at, int row, WordAt word_at) {
    static_assert(Offset == 0 && Count == Pitch);
    Chunk* origin = static_cast<Chunk*>(array) + first_chunk(at, row);
    UNROLLED for (int plane = 0; plane < kPlanes; ++plane) {
      UNROLLED for (int n = 0; n < kChunks; ++n) {
        Chunk chunk;
        UNROLLED for (int w = 0; w < kWords; ++w) {
          chunk.words[w] =
              kPlanar ? word_at(n * kChunk + w * kPerWord, plane) : word_at(n, w * kPerWord);
        }
        if (holds(at, n * kChunkColumns)) origin[distance(plane, n)] = chunk;
      }
    }
  }

  static bool holds(const Place& at, int offset) {
    bool in_every_tile = offset >= 0 && (Tiles - 1) * Pitch + offset < Width;
    return in_every_tile || within(at.tile * Pitch + offset, Width);
  }
  static long long first_chunk(const Place& at, int row) {
    constexpr int kPerRow = Width * kChannels / kChunk;
    int across = at.tile * (Pitch * kChannels / kChunk) + unsigned(at.channel) / kChunk;
    return (long long)at.image * (Height * kPerRow) + across + (long long)row * kPerRow;
  }
  static constexpr int distance(int plane, int n) {
    return (plane * Height * Width + kStart + n * kChunkColumns) * kChannels / kChunk;
  }
  static constexpr int index(int column, int lane) {
    return kPlanar ? (Offset - kStart + column) % kChunk : lane;
  }
  Word word(int column, int lane) const {
    int n = (Offset - kStart + column) / kChunkColumns;
    return words_[kPlanar ? lane : 0][n][index(column, lane) / kPerWord];
  }

  Word words_[kPlanes][kChunks][kWords];
};
