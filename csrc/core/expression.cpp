#include "core/expression.h"

#include <algorithm>
#include <cmath>

namespace ow {

template <typename T>
Value Expression::compare(Operation operation, T a, T b) {
    if (operation == Operation::less) return Value::of(a < b);
    if (operation == Operation::at_most) return Value::of(a <= b);
    if (operation == Operation::greater) return Value::of(a > b);
    if (operation == Operation::at_least) return Value::of(a >= b);
    return Value::of((a == b) == (operation == Operation::equal));
}

Value Expression::apply(Operation operation, int64_t a, int64_t b) {
    int64_t result;
    switch (operation) {
        case Operation::add:
            return __builtin_add_overflow(a, b, &result) ? Value{} : Value::of(result);
        case Operation::subtract:
            return __builtin_sub_overflow(a, b, &result) ? Value{} : Value::of(result);
        case Operation::multiply:
            return __builtin_mul_overflow(a, b, &result) ? Value{} : Value::of(result);
        case Operation::least:
            return Value::of(std::min(a, b));
        case Operation::greatest:
            return Value::of(std::max(a, b));
        case Operation::power_of_two:
            if (a > int64_t(1) << 62) return {};
            return Value::of(a <= 1 ? 1 : int64_t(1) << (64 - __builtin_clzll(a - 1)));
        case Operation::floor_divide:
        case Operation::modulo:
        case Operation::ceil_divide: {
            if (b == 0) return {};
            if (b == -1)
                return operation == Operation::modulo ? Value::of(0) : apply(Operation::multiply, a, b);
            const int64_t rest = a % b;
            const bool negative = rest != 0 && (rest < 0) != (b < 0);
            if (operation == Operation::modulo) return Value::of(negative ? rest + b : rest);
            return Value::of(a / b - negative + (operation == Operation::ceil_divide && rest != 0));
        }
        default:
            return compare(operation, a, b);
    }
}

Value Expression::apply(Operation operation, double a, double b) {
    switch (operation) {
        case Operation::add:
            return Value::of_real(a + b);
        case Operation::subtract:
            return Value::of_real(a - b);
        case Operation::multiply:
            return Value::of_real(a * b);
        case Operation::least:
            return Value::of_real(std::min(a, b));
        case Operation::greatest:
            return Value::of_real(std::max(a, b));
        case Operation::power_of_two:
            return {};
        case Operation::floor_divide:
        case Operation::modulo:
        case Operation::ceil_divide: {
            if (b == 0) return {};
            double rest = std::fmod(a, b);
            if (rest != 0 && (rest < 0) != (b < 0)) rest += b;
            if (operation == Operation::modulo) return Value::of_real(rest);
            return Value::of_real(std::round((a - rest) / b) +
                                  (operation == Operation::ceil_divide && rest != 0));
        }
        default:
            return compare(operation, a, b);
    }
}

Value Expression::evaluate(const Value* slots) const {
    Value stack[256];  // MAX_STEPS of signature/expression.py
    Value* top = stack;
    for (const auto [operation, operand] : steps_) {
        if (operation <= Operation::slot) {
            *top = operation == Operation::slot ? slots[operand] : Value::of(operand);
            if (operation == Operation::real) top->kind = Value::Kind::real;
            ++top;
            continue;
        }
        const Value right = *--top;
        if (operation == Operation::choose) {  // top[-1] if condition else right
            const Value condition = *--top;
            if (!condition.is_true()) top[-1] = condition.kind == Value::Kind::undefined ? condition : right;
            continue;
        }
        Value& left = top[-1];
        if (left.kind == Value::Kind::undefined) continue;
        if (operation <= Operation::either) {
            if (left.is_true() == (operation == Operation::both)) left = right;
        } else if (right.kind == Value::Kind::undefined) {
            left = right;
        } else if (left.kind == Value::Kind::integer && right.kind == Value::Kind::integer) {
            left = apply(operation, left.integer, right.integer);
        } else {
            left = apply(operation, left.as_real(), right.as_real());
        }
    }
    return stack[0];
}

}  // namespace ow
