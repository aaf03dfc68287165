// thrust::placeholders, from which expressions such as `_1 + 2 * _2` make function objects.
#pragma once

#include <tuple>

namespace ow::placeholders {

template <typename Function>
struct Expression {
    Function function;

    template <typename... Argument>
    constexpr decltype(auto) operator()(Argument&&... arguments) const {
        return function(arguments...);
    }
};
template <typename Function>
constexpr Expression<Function> expression(Function function) {
    return {function};
}

template <typename T>
inline constexpr bool is_expression = false;
template <typename Function>
inline constexpr bool is_expression<Expression<Function>> = true;

// An operand is an expression or a constant.
template <typename Operand, typename... Argument>
constexpr decltype(auto) evaluate(const Operand& operand, Argument&... arguments) {
    if constexpr (is_expression<Operand>)
        return operand(arguments...);
    else
        return operand;
}

template <int Index>
struct NthArgument {
    template <typename... Argument>
    constexpr auto& operator()(Argument&... arguments) const {
        return std::get<Index>(std::tie(arguments...));
    }
};

#define OW_UNARY(sign)                                                               \
    template <typename Function>                                                     \
    constexpr auto operator sign(Expression<Function> a) {                           \
        return expression([a](auto&... arguments) { return sign a(arguments...); }); \
    }
#define OW_BINARY(sign)                                                                                  \
    template <typename Left, typename Right,                                                             \
              typename = std::enable_if_t<is_expression<Left> || is_expression<Right>>>                  \
    constexpr auto operator sign(Left a, Right b) {                                                      \
        return expression([a, b](auto&... arguments) {                                                   \
            return placeholders::evaluate(a, arguments...) sign placeholders::evaluate(b, arguments...); \
        });                                                                                              \
    }
// clang-format off
OW_UNARY(+) OW_UNARY(-) OW_UNARY(!) OW_UNARY(~)
OW_BINARY(+) OW_BINARY(-) OW_BINARY(*) OW_BINARY(/) OW_BINARY(%) OW_BINARY(<<) OW_BINARY(>>)
OW_BINARY(&) OW_BINARY(|) OW_BINARY(^) OW_BINARY(&&) OW_BINARY(||)
OW_BINARY(==) OW_BINARY(!=) OW_BINARY(<) OW_BINARY(<=) OW_BINARY(>) OW_BINARY(>=)
OW_BINARY(+=) OW_BINARY(-=) OW_BINARY(*=) OW_BINARY(/=) OW_BINARY(%=)
#undef OW_BINARY
#undef OW_UNARY
// clang-format on

}  // namespace ow::placeholders

namespace thrust::placeholders {
inline constexpr ow::placeholders::Expression<ow::placeholders::NthArgument<0>> _1{};
inline constexpr ow::placeholders::Expression<ow::placeholders::NthArgument<1>> _2{};
}  // namespace thrust::placeholders
