import pytest

from opweld import SignatureError
from opweld.signature.binding import Binding, Described
from opweld.signature.launch import Launch
from opweld.signature.parse import parse


@pytest.mark.parametrize(
    ("text", "schema"),
    [
        ("a::f(T[...] x, float a = 2) -> T[...] y", "(Tensor x, float a=2.0) -> Tensor"),
        ("f(float32[N]! acc, float32[N]? b = None) -> ()", "(Tensor(a0!) acc, Tensor? b=None) -> ()"),
        (
            "f(bool[] m, int k, bool b = true) -> (int32[k] i = -1, float32[] s)",
            "(Tensor m, SymInt k, bool b=True) -> (Tensor, Tensor)",
        ),
        ("f(T[B, *N, 3] c) -> T[B, *N] d", "(Tensor c, Tensor c_offsets) -> Tensor"),
        ("f(T[B, H] c) -> T[B, *?K, 2] d", "(Tensor c) -> (Tensor, Tensor)"),
        ("f(int n) -> int64[n] out", "(SymInt n, Tensor? device=None) -> Tensor"),
    ],
)
def test_schema(text, schema):
    assert parse(text).schema() == schema


def test_namespace_is_custom_by_default():
    assert parse("f(T[N] x) -> ()").qualified_name == "custom::f"


# Each "^" stands just before the character that the error must point at.
@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("f(^flaot32[N] x) -> ()", "Did you mean 'float32'"),
        ("f(^Tensor x) -> ()", "dtype and dimensions"),
        ("f(float32[N ^x) -> ()", "expected ',' or ']'"),
        ("f(float32[N] x)^", "'->'"),
        ("f(float32[N] x) -> float32[^M] y", "'M' is not a dimension"),
        ("f(float32[2 // ^N] x) -> ()", "stands alone"),
        ("f(float32[N] x, int ^x) -> ()", "already an argument"),
        ("f(float32[N] x) -> float32[N] ^N", "already a dimension"),
        ("f(T[^T] x) -> ()", "already a type variable"),
        ("f(float32[^r] x, float r) -> ()", "already an argument"),
        ("f(float32[N] x, int ^x_numel) -> ()", "size of 'x'"),
        ("f(float32[N] ^lambda) -> ()", "keyword"),
        ("f(float32[N] ^new) -> ()", "keyword"),
        ("f(float32[^TILE] x) -> ()", "a define"),
        ("f(float32[N] x) -> ^T[N] y", "nothing decides"),
        ("f(float32[N] x) -> float32[^...] y", "nothing decides"),
        ("f(float32[..., ^...] x) -> ()", "at most one"),
        ("f(float32[N ^/ 2] x) -> ()", "//"),
        ("f(float32[^1.5] x) -> ()", "integer"),
        ("f(float32[^?K] x) -> ()", "only a result"),
        ("f(float32[^*N] x) -> ()", "comes second"),
        ("f(float32[B, N] x) -> float32[B, *^N] y", "no required argument has the rows"),
        ("f(float32[N] x, int k = ^0.5) -> ()", "not a finite int"),
        ("f(int k = 1, ^float32[N] x) -> ()", "cannot follow"),
        ("f(float32[N] x = ^None) -> ()", "only an optional"),
        ("f(float32[N] x) -> uint8[N] y = ^-1", "cannot be filled"),
        ("f(float32[N] x) -> float32[N] y^, int32[N] z", "parentheses"),
        ("f(float32[^99999999999999999999] x) -> ()", "64 bits"),
        ("f(float32[N] ^é) -> ()", "name"),
    ],
)
def test_error_points_at_the_character(marked, message):
    with pytest.raises(SignatureError) as caught:
        parse(marked.replace("^", ""), defines=["TILE"])
    first, shown, caret = str(caught.value).splitlines()
    assert message in first
    assert shown.strip() == marked.replace("^", "")
    assert caret.index("^") - 4 == marked.index("^")


@pytest.mark.parametrize(
    "text",
    [
        f"f(float32[{'(' * 1000}N{')' * 1000}] x) -> ()",
        f"f(float32[N, {'-' * 1000}N] x) -> ()",
        f"f(float32[N, {'N+' * 1000}N] x) -> ()",
        f"f(float32[{'N,' * 100}] x) -> ()",
        f"f({''.join(f'int a{i},' for i in range(100))}) -> ()",
        "f(" + " " * 10**7,
    ],
    ids=["depth", "signs", "terms", "rank", "arguments", "length"],
)
def test_limits(text):
    with pytest.raises(SignatureError, match="the limit is"):
        parse(text)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"types": {"W": ("float32",)}}, "does not use"),
        ({"types": {"T": ("int33",)}}, "Did you mean 'int32'"),
        ({"types": {"T": ()}}, "at least one"),
        ({"requires": "M > 0"}, "'M' is not a dimension"),
        ({"requires": "N > 0 && N < 5"}, "found '&'"),
        ({"requires": "1 < (" * 15 + "N" + ") < 2" * 15}, "the limit is"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(SignatureError, match=message):
        parse("f(T[N] x) -> ()", **settings)


@pytest.mark.parametrize(
    "launch", [(5, 5, None, None), (None, (1, 1, 1, 1), None, None), (None, "M", None, None), (1.5, None, None, None)]
)
def test_bad_launch(launch):
    with pytest.raises(SignatureError):
        Launch.of(parse("f(T[N] x) -> ()"), *launch)


def test_binding_gives_dtypes_and_shapes():
    signature = parse("f(T[..., D] x, T[2 * D]? b, int k) -> acc(T)[..., cdiv(D, k), min(D, k, 9)] y")
    binding = Binding(signature, [Described("bfloat16", (2, 3, 10), "cpu"), None, 4])
    assert binding.shape(signature.results[0]) == (2, 3, 3, 4)
    assert signature.results[0].resolve(binding.dtypes) == "float32"
