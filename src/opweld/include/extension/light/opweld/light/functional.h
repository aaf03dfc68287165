// The common calls of torch::nn::functional. Each is Python's function of that name, and its options are
// keywords.
#pragma once

#include "opweld/light/aten.h"

namespace torch {
namespace enumtype {
struct Word {
    const char* text;
};
}  // namespace enumtype

constexpr enumtype::Word kConstant{"constant"}, kReflect{"reflect"}, kReplicate{"replicate"},
    kCircular{"circular"}, kNearest{"nearest"}, kNearestExact{"nearest-exact"}, kLinear{"linear"},
    kBilinear{"bilinear"}, kBicubic{"bicubic"}, kTrilinear{"trilinear"}, kArea{"area"}, kZeros{"zeros"},
    kBorder{"border"}, kReflection{"reflection"}, kNone{"none"}, kMean{"mean"}, kSum{"sum"}, kSame{"same"},
    kValid{"valid"};
}  // namespace torch

namespace ow::extension {

// One number for every dimension, or one for each.
struct Extent : std::vector<int64_t> {
    Extent(int64_t all) : vector(1, all) {}
    Extent(std::initializer_list<int64_t> each) : vector(each) {}
    Extent(const std::vector<int64_t>& each) : vector(each) {}
    Extent(c10::IntArrayRef each) : vector(each.vec()) {}
};
template <>
struct Caster<Extent> {
    static Object* cast(const Extent& value) {
        return value.size() == 1 ? to_object(value[0]) : to_sequence(value, true);
    }
};
template <>
struct Caster<torch::enumtype::Word> {
    static Object* cast(torch::enumtype::Word word) { return to_object(word.text); }
};

class Keywords {
  public:
    Keywords() = default;
    Keywords(const Keywords& other) : given_(other.given_) {
        for (const Argument& each : given_) host->keep(each.object);
    }
    Keywords& operator=(Keywords other) { return given_.swap(other.given_), *this; }
    ~Keywords() {
        for (const Argument& each : given_) host->drop(each.object);
    }

    at::Tensor pass_to(const char* name, std::initializer_list<Value> first) const {
        std::vector<Argument> all(first.begin(), first.end());
        all.insert(all.end(), given_.rbegin(),
                   given_.rend());  // of two with one keyword, the earlier here wins
        return from_object<at::Tensor>(Owned(host->invoke(name, all.data(), all.size(), nullptr)));
    }

  protected:
    template <typename T>
    void set(const char* keyword, const T& value) {
        given_.push_back({to_object(value), keyword});
    }

  private:
    std::vector<Argument> given_;
};

}  // namespace ow::extension

namespace torch::nn::functional {

#define OW_OPTION(name, ...) \
    auto& name(const __VA_ARGS__& value) { return set(#name, value), *this; }
#define OW_WORD(name) OW_OPTION(name, enumtype::Word)
#define OW_EXTENT(name) OW_OPTION(name, ow::extension::Extent)
// `Name` has a constructor that takes its `first` option.
#define OW_FIRST(Name, first, ...)                                      \
    Name##FuncOptions(const __VA_ARGS__& value) { set(#first, value); } \
    OW_OPTION(first, __VA_ARGS__)
#define OW_WINDOW(Name, first)                           \
    OW_FIRST(Name, first, ow::extension::Extent)         \
    Name##FuncOptions(int64_t all) { set(#first, all); } \
    Name##FuncOptions(std::initializer_list<int64_t> each) { set(#first, ow::extension::Extent(each)); }
#define OW_OPTIONS(Name, ...)                            \
    struct Name##FuncOptions : ow::extension::Keywords { \
        Name##FuncOptions() = default;                   \
        __VA_ARGS__                                      \
    };
#define OW_UNARY(name, Name)                                                     \
    inline Tensor name(const Tensor& x, const Name##FuncOptions& options = {}) { \
        return options.pass_to("nn.functional." #name, {x});                     \
    }
#define OW_BINARY(name, Name)                                                                     \
    inline Tensor name(const Tensor& x, const Tensor& y, const Name##FuncOptions& options = {}) { \
        return options.pass_to("nn.functional." #name, {x, y});                                   \
    }
#define OW_RANKS(rank)                                                     \
    using Conv##rank##FuncOptions = ConvFuncOptions;                       \
    using ConvTranspose##rank##FuncOptions = ConvTransposeFuncOptions;     \
    using MaxPool##rank##FuncOptions = MaxPoolFuncOptions;                 \
    using AvgPool##rank##FuncOptions = AvgPoolFuncOptions;                 \
    using AdaptiveAvgPool##rank##FuncOptions = AdaptiveAvgPoolFuncOptions; \
    OW_BINARY(conv##rank, Conv)                                            \
    OW_BINARY(conv_transpose##rank, ConvTranspose)                         \
    OW_UNARY(max_pool##rank, MaxPool)                                      \
    OW_UNARY(avg_pool##rank, AvgPool) OW_UNARY(adaptive_avg_pool##rank, AdaptiveAvgPool)

// clang-format off
OW_OPTIONS(Pad, OW_FIRST(Pad, pad, std::vector<int64_t>) OW_WORD(mode) OW_OPTION(value, double)
           PadFuncOptions(std::initializer_list<int64_t> each) { pad(each); })
OW_OPTIONS(Interpolate, OW_OPTION(size, optional<std::vector<int64_t>>) OW_WORD(mode) OW_OPTION(antialias, bool)
           OW_OPTION(scale_factor, optional<std::vector<double>>) OW_OPTION(align_corners, optional<bool>)
           OW_OPTION(recompute_scale_factor, optional<bool>))
OW_OPTIONS(GridSample, OW_WORD(mode) OW_WORD(padding_mode) OW_OPTION(align_corners, optional<bool>))
OW_OPTIONS(Normalize, OW_OPTION(p, double) OW_OPTION(dim, int64_t) OW_OPTION(eps, double))
OW_OPTIONS(Softmax, OW_FIRST(Softmax, dim, int64_t) OW_OPTION(dtype, optional<ScalarType>))
OW_OPTIONS(LogSoftmax, OW_FIRST(LogSoftmax, dim, int64_t) OW_OPTION(dtype, optional<ScalarType>))
OW_OPTIONS(ReLU, OW_FIRST(ReLU, inplace, bool))
OW_OPTIONS(LeakyReLU, OW_OPTION(negative_slope, double) OW_OPTION(inplace, bool))
OW_OPTIONS(ELU, OW_OPTION(alpha, double) OW_OPTION(inplace, bool))
OW_OPTIONS(GELU, OW_OPTION(approximate, std::string))
OW_OPTIONS(Softplus, OW_OPTION(beta, double) OW_OPTION(threshold, double))
OW_OPTIONS(Dropout, OW_OPTION(p, double) OW_OPTION(training, bool) OW_OPTION(inplace, bool))
OW_OPTIONS(LayerNorm, OW_FIRST(LayerNorm, normalized_shape, std::vector<int64_t>) OW_OPTION(weight, Tensor)
           OW_OPTION(bias, Tensor) OW_OPTION(eps, double)
           LayerNormFuncOptions(std::initializer_list<int64_t> each) { normalized_shape(each); })
OW_OPTIONS(Conv, OW_OPTION(bias, Tensor) OW_EXTENT(stride) OW_EXTENT(padding) OW_WORD(padding) OW_EXTENT(dilation)
           OW_OPTION(groups, int64_t))
OW_OPTIONS(ConvTranspose, OW_OPTION(bias, Tensor) OW_EXTENT(stride) OW_EXTENT(padding) OW_EXTENT(output_padding)
           OW_EXTENT(dilation) OW_OPTION(groups, int64_t))
OW_OPTIONS(MaxPool, OW_WINDOW(MaxPool, kernel_size) OW_EXTENT(stride) OW_EXTENT(padding) OW_EXTENT(dilation)
           OW_OPTION(ceil_mode, bool))
OW_OPTIONS(AvgPool, OW_WINDOW(AvgPool, kernel_size) OW_EXTENT(stride) OW_EXTENT(padding) OW_OPTION(ceil_mode, bool)
           OW_OPTION(count_include_pad, bool))
OW_OPTIONS(AdaptiveAvgPool, OW_WINDOW(AdaptiveAvgPool, output_size))
OW_OPTIONS(Unfold, OW_WINDOW(Unfold, kernel_size) OW_EXTENT(stride) OW_EXTENT(padding) OW_EXTENT(dilation))
OW_OPTIONS(CosineSimilarity, OW_OPTION(dim, int64_t) OW_OPTION(eps, double))
OW_OPTIONS(MSELoss, OW_FIRST(MSELoss, reduction, enumtype::Word))
OW_OPTIONS(L1Loss, OW_FIRST(L1Loss, reduction, enumtype::Word))
OW_OPTIONS(CrossEntropy, OW_OPTION(weight, Tensor) OW_OPTION(ignore_index, int64_t) OW_WORD(reduction)
           OW_OPTION(label_smoothing, double))

OW_UNARY(pad, Pad) OW_UNARY(interpolate, Interpolate) OW_BINARY(grid_sample, GridSample) OW_UNARY(normalize, Normalize)
OW_UNARY(softmax, Softmax) OW_UNARY(log_softmax, LogSoftmax) OW_UNARY(relu, ReLU) OW_UNARY(leaky_relu, LeakyReLU)
OW_UNARY(elu, ELU) OW_UNARY(gelu, GELU) OW_UNARY(softplus, Softplus) OW_UNARY(dropout, Dropout)
OW_UNARY(layer_norm, LayerNorm) OW_UNARY(unfold, Unfold) OW_BINARY(cosine_similarity, CosineSimilarity)
OW_BINARY(mse_loss, MSELoss) OW_BINARY(l1_loss, L1Loss) OW_BINARY(cross_entropy, CrossEntropy)
OW_RANKS(1d) OW_RANKS(2d) OW_RANKS(3d)
#undef OW_RANKS
#undef OW_BINARY
#undef OW_UNARY
#undef OW_OPTIONS
#undef OW_WINDOW
#undef OW_FIRST
#undef OW_EXTENT
#undef OW_WORD
#undef OW_OPTION
    // clang-format on

    inline Tensor silu(const Tensor& x) {
    return at::silu(x);
}
inline Tensor one_hot(const Tensor& x, int64_t classes = -1) { return at::one_hot(x, classes); }
inline Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {}) {
    return at::linear(x, weight, bias);
}

}  // namespace torch::nn::functional
