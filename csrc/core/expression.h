// Expressions of a signature, as kernels/plan.py encodes them, with Python's arithmetic.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <utility>
#include <vector>

namespace ow {

// The 64-bit words of an encoded plan, read in order.
class Words {
  public:
    explicit Words(std::string bytes) : bytes_(std::move(bytes)) {}

    template <typename T = int64_t>
    T next() {
        T word;
        std::memcpy(&word, &bytes_.at(position_ + 7) - 7, 8);
        position_ += 8;
        return word;
    }

    // A count, then as many numbers.
    std::vector<int64_t> numbers() {
        std::vector<int64_t> numbers;
        for (int64_t count = next(); count > 0; --count) numbers.push_back(next());
        return numbers;
    }

    // A length, then as many bytes, padded to whole words.
    std::string text() {
        const size_t length = next();
        return bytes_.substr(std::exchange(position_, position_ + (length + 7) / 8 * 8), length);
    }

    // A count, then as many texts.
    std::vector<std::string> texts() {
        std::vector<std::string> texts;
        for (int64_t count = next(); count > 0; --count) texts.push_back(text());
        return texts;
    }

    // A count, then as many items.
    template <typename Item>
    std::vector<Item> list() {
        std::vector<Item> items;
        for (int64_t count = next(); count > 0; --count) items.emplace_back(*this);
        return items;
    }

  private:
    std::string bytes_;
    size_t position_ = 0;
};

struct Value {
    // Undefined follows a division by zero or an overflow, and marks a dimension that is not yet bound.
    enum class Kind { undefined, integer, real } kind;
    union {
        int64_t integer;
        double real;
    };

    static Value of(int64_t integer) { return {Kind::integer, {integer}}; }
    static Value of_real(double real) {
        Value value{Kind::real};
        value.real = real;
        return value;
    }
    double as_real() const { return kind == Kind::real ? real : double(integer); }
    bool is_true() const { return kind != Kind::undefined && as_real() != 0; }
};

class Expression {
  public:
    explicit Expression(Words& words) : steps_(words.list<Step>()) {}

    Value evaluate(const Value* slots) const;

    // Negative if it has no value.
    int64_t size(const Value* slots) const {
        const Step& first = steps_[0];
        const Value value = steps_.size() > 1                    ? evaluate(slots)
                            : first.operation == Operation::slot ? slots[first.operand]
                                                                 : Value::of(first.operand);
        return value.kind == Value::Kind::integer ? value.integer : -1;
    }

    // The slot, if a name stands alone; else -1.
    int slot() const {
        return steps_.size() == 1 && steps_[0].operation == Operation::slot ? steps_[0].operand : -1;
    }

  private:
    // clang-format off
    enum class Operation : int64_t {
        integer, real, slot, both, either, add, subtract, multiply, floor_divide, modulo, ceil_divide, least,
        greatest, less, at_most, greater, at_least, equal, unequal, power_of_two, choose
    };
    // clang-format on
    struct Step {
        explicit Step(Words& words) : operation(words.next<Operation>()), operand(words.next()) {}
        Operation operation;
        int64_t operand;
    };

    template <typename T>
    static Value compare(Operation operation, T a, T b);
    static Value apply(Operation operation, int64_t a, int64_t b);
    static Value apply(Operation operation, double a, double b);

    std::vector<Step> steps_;
};

}  // namespace ow
