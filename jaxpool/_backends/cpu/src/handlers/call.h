// A call from a compiled program. Handlers check all that a kernel takes on trust.
#pragma once

#include <initializer_list>
#include <stdexcept>
#include <string_view>

#include "passes/pass.h"

namespace jaxpool {

inline void require(bool holds, const char* otherwise) {
  if (!holds) throw std::invalid_argument(otherwise);
}

Index checked_product(std::initializer_list<Index> factors);

enum class Type { kFloat, kInt, kByte, kOther };

struct Array {
  void* untyped;
  Index size;
  Type type;
  bool is_a_part = false;

  template <class T = float>
  T* data(std::initializer_list<Index> sizes) const {
    const bool is_float = std::is_same_v<T, float>;
    require(type == (is_float         ? Type::kFloat
                     : sizeof(T) == 1 ? Type::kByte
                                      : Type::kInt),
            "an array has the wrong type");
    require(size == checked_product(sizes), "an array's size does not match the geometry");
    return static_cast<T*>(untyped);
  }

  // So many `elements` of type number `kind`, which start `offset` bytes into it.
  Array part(Index offset, Index elements, Index kind) const;
};

struct Numbers {
  const Index* data;
  Index size;
};

class Call {
 public:
  explicit Call(Workers workers) : workers(std::move(workers)) {}
  virtual ~Call() = default;

  virtual std::string_view text(std::string_view name) const = 0;
  virtual Numbers numbers(std::string_view name) const = 0;

  template <size_t N>
  std::array<Index, N> tuple(std::string_view name) const {
    const Numbers found = numbers(name);
    require(found.size == N, "an attribute has the wrong length");
    std::array<Index, N> result;
    std::copy_n(found.data, N, result.begin());
    return result;
  }

  Index number(std::string_view name) const { return tuple<1>(name)[0]; }

  void expect_arrays(size_t given, size_t wanted) const {
    require(operands.size() == given && results.size() == wanted, "wrong number of arrays");
  }

  Workers workers;
  std::vector<Array> operands, results;
};

// The pass that a call describes.
class BoundPass {
 public:
  explicit BoundPass(const Call&);

  Pass pass{};

 private:
  std::vector<float> constants_;
};

// Runs the handler that the call names. Throws std::invalid_argument and std::bad_alloc.
void handle(const Call&);
void handle_in_arena(Call&);

void handle_pool(const Call&);
void handle_convolve(const Call&);
void handle_pair(const Call& first, const Call& second);
void handle_sequence(const Call&);
void handle_resize(const Call&);
void handle_boxes(const Call&);
void handle_grid(const Call&);
void handle_transpose(const Call&);
void handle_join(const Call&);

}  // namespace jaxpool
