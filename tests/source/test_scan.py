import pytest

from opweld.source.scan import scan


@pytest.mark.parametrize(
    ("text", "parameters"),
    [
        ("__global__ void f(const float* __restrict__ x, unsigned long long n) {}", ("x", "n")),
        ("__global__ void __launch_bounds__(256, 2) f(ow::Tensor<const T, 2> x, int n = max(1, 2)) {}", ("x", "n")),
        ('extern "C" { __global__ void f(float x[], Map<int, Pair<a, b>> m) {} }', ("x", "m")),
        ("void f(void) {}", ()),
        ("void f(float*, unsigned int, ns::Type, const Type) {}", ("", "", "", "")),
        ("void f(int a /*, int b */, // int c,\n int d) {}", ("a", "d")),
        ("void f(int wrong); auto s = R\"x(void f(int no) {)x\"; char c = '{'; void f(int a) {}", ("a",)),
        ("struct S { void f(int no) {} }; int t[] = {1'000, 2}; void f(int a) { if (a < 1) {} }", ("a",)),
        ("#if 0\nvoid f(int no) {\n#else\nvoid f(int a) {\n#endif\n}", ("a",)),
        ("void g() {\n#ifdef A\nif (a) {\n#else\nif (b) {\n#endif\n} }\nvoid f(int a) {}", ("a",)),
        ("#define OPEN { \\\n void f(int no) {\nBOUNDS(2) auto f(int a) noexcept(true) -> void {}", ("a",)),
    ],
)
def test_parameters(text, parameters):
    assert [function.parameters for function in scan(text) if function.name == "f"] == [parameters]


def test_template_namespace_and_line():
    text = (
        "namespace a::b { namespace {\ntemplate <typename T, int C = (2 > 1), class U = V<T>>\n__global__ void f() {}}}"
    )
    (function,) = scan(text + "void g();")
    assert (function.name, function.is_kernel, function.line) == ("a::b::f", True, 3)
    assert [(p.name, p.is_type, "".join(p.default)) for p in function.template] == [
        ("T", True, ""),
        ("C", False, "(2>1)"),
        ("U", True, "V<T>"),
    ]


def test_words():
    first, second = scan('__device__ int f() { return blockIdx . y + g("threadIdx"); /* a */ } void h(int b) {}')
    assert " ".join(first.words[first.head_length :]) == 'return blockIdx . y + g ( "threadIdx" ) ; }'
    assert second.words == ("void", "h", "(", "int", "b", ")", "}")
