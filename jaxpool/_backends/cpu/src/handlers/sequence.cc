// Several calls as one. What only they read lies in its last result.

#include <utility>

#include "handlers/call.h"

namespace jaxpool {
namespace {

class Reader {
 public:
  explicit Reader(Numbers numbers) : left_(numbers) {}

  bool is_done() const { return left_.size == 0; }
  Index next() { return *take(1).data; }

  Numbers take(Index count) {
    require(count >= 0 && count <= left_.size, "an attribute has the wrong length");
    left_.size -= count;
    return {std::exchange(left_.data, left_.data + count), count};
  }

 private:
  Numbers left_;
};

// One of the calls, as `described` in sequences.py writes it.
class Step : public Call {
 public:
  Step(const Call& whole, const std::vector<std::string_view>& words)
      : Call(whole.workers), whole_(whole), words_(words) {}

  void read(Reader& reader) {
    read_arrays(reader, operands, 0);
    read_arrays(reader, results, whole_.operands.size());
    attributes_.clear();
    for (Index n = reader.next(); n > 0; --n) {
      const std::string_view name = word(reader.next());
      attributes_.emplace_back(name, reader.take(reader.next()));
    }
  }

  std::string_view text(std::string_view name) const override { return word(number(name)); }

  Numbers numbers(std::string_view name) const override {
    const auto found = std::find_if(attributes_.begin(), attributes_.end(),
                                    [&](const auto& each) { return each.first == name; });
    require(found != attributes_.end(), "an attribute is missing");
    return found->second;
  }

 private:
  std::string_view word(size_t number) const {
    require(number < words_.size(), "there is no such word");
    return words_[number];
  }

  void read_arrays(Reader& reader, std::vector<Array>& arrays, size_t first) const {
    arrays.clear();
    for (Index n = reader.next(); n > 0; --n) {
      const Index* const at = reader.take(4).data;
      const size_t number = at[0], given = whole_.operands.size();
      require(number >= first && number < given + whole_.results.size(), "there is no such array");
      const Array& array =
          number < given ? whole_.operands[number] : whole_.results[number - given];
      arrays.push_back(array.part(at[1], at[2], at[3]));
    }
  }

  const Call& whole_;
  const std::vector<std::string_view>& words_;
  std::vector<std::pair<std::string_view, Numbers>> attributes_;
};

std::vector<std::string_view> split(std::string_view text) {
  std::vector<std::string_view> words;
  for (size_t at = 0; at < text.size(); at += words.back().size() + 1)
    words.push_back(text.substr(at, text.find(' ', at) - at));
  return words;
}

}  // namespace

void handle_sequence(const Call& call) {
  // Threads wake while the first steps, which tend to be small, are taken.
  const Workers soon =
      call.workers.sized_for(call.results.empty() ? 0 : call.results.back().size / 4);
  soon.run(soon.threads(), [](Index) {});
  const std::vector<std::string_view> words = split(call.text("words"));
  Step step(call, words), next(call, words);
  for (Reader reader(call.numbers("calls")); !reader.is_done();) {
    const bool is_a_pair = reader.next();
    step.read(reader);
    if (is_a_pair) next.read(reader);
    is_a_pair ? handle_pair(step, next) : handle(step);
  }
}

}  // namespace jaxpool
