"""Ops on any axes agree with ONNX Runtime at several sizes, and the usual runs of them become single layers."""

import numpy as np
import pytest

import cudnngraph as cg
from tests.numerics import noise
from tests.onnx_files.files import assert_agree, kinds, predict, write

pytestmark = pytest.mark.peer

IMAGE = "(float[n,4,h,w] x) => (float[] y)"
EVEN = (2, 4, 6, 8), (3, 4, 4, 2), (1, 4, 10, 10)
ANY = (*EVEN, (2, 4, 5, 7))
SIZES = "s = Shape(x) n = Gather(s, i0) h = Gather(s, i2) w = Gather(s, i3)"
LISTS = {
    "end": [2**63 - 1],
    "start": [-(2**63) + 1],
    "space": [2, 3],
    "groups": [0, 2, -1],
    "tokens": [0, 4, -1],
    "heads": [0, -1, 2, 2],
    "merged": [0, -1, 4],
    "pads": [0, 0, 1, 0, 0, 0, 0, 1],
    "wide": [0, 1, 1, -1, 0, 0, 0, 2],
    "picks": [[3, 0], [-1, 1]],
    "twice": [1, 2, 1, 3],
    "last": [0, 1, 1, 0, 0, 2, 1, 0],
    "first": 0,
    "second": 2,
    "filters": [1, 4, -1],
    "two_rows": [[2], [0]],
    "thrice": [1, 1, 3, 1, 1],
    "front": [0, 1, 0, 0, 0, 0, 0, 0],
    "step": 1,
    "row": [[0, 1, 2, 3]],
}
STORED = {
    **{f"i{n}".replace("-", "_"): np.array([n]) for n in (-1, 0, 1, 2, 3, 4, 16)},
    **{name: np.array(numbers) for name, numbers in LISTS.items()},
    **{name: np.float32(n) for name, n in {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6}.items()},
    "lowest": np.float32(-np.inf),
    "root": np.float32(2**0.5),
    "ones": np.ones(2, np.float32),
    "zeros": np.zeros(2, np.float32),
    "scales": np.float32([1, 1, 1.5, 0.75]),
    "gamma": (4, 1, 1),
    "beta": (4, 1, 1),
    "g": (4,),
    "b": (4,),
    "m": (4, 4),
    "k": (4, 4, 3, 3),
    "d": (4, 2, 3, 2),
}
LAST, FIRST = "t = Transpose<perm=[0,2,3,1]>(x)", "y = Transpose<perm=[0,3,1,2]>(z)"
TOKENS = "f = Reshape(x, tokens) t = Transpose<perm=[0,2,1]>(f)"
UNTOKENS = "u = Transpose<perm=[0,2,1]>(z) y = Reshape(u, s)"
HALVES = "h2 = Div(h, i2) w2 = Div(w, i2) to = Concat<axis=0>(n, i4, h2, i2, w2, i2) a = Reshape(x, to)"

# Each with the layers that it must become, if that matters.
FILES = {
    "silu": ("a = Sigmoid(x) y = Mul(a, x)", "silu"),
    "gelu": ("a = Div(x, root) e = Erf(a) c = Add(e, one) p = Mul(x, c) y = Mul(p, half)", "gelu"),
    "gelu, halved first": ("a = Div(x, root) e = Erf(a) c = Add(e, one) p = Mul(x, half) y = Mul(p, c)", "gelu"),
    "not gelu": ("a = Div(x, two) e = Erf(a) c = Add(e, one) y = Mul(x, c)", None),
    "mish": ("a = Softplus(x) c = Tanh(a) y = Mul(x, c)", "mish"),
    "hard swish": ("a = Add(x, three) c = Clip(a, zero, six) p = Mul(x, c) y = Div(p, six)", "hard_swish"),
    "group norm": (
        "a = Reshape(x, groups) c = InstanceNormalization(a, ones, zeros) e = Reshape(c, s) p = Mul(e, gamma) "
        "y = Add(p, beta)",
        "group_norm",
    ),
    "layer norm by hand": (
        "a = ReduceMean<axes=[1]>(x) c = Sub(x, a) e = Pow(c, two) v = ReduceMean<axes=[1]>(e) p = Add(v, half) "
        "r = Sqrt(p) q = Div(c, r) o = Mul(gamma, q) y = Add(o, beta)",
        "layer_norm",
    ),
    "channels last": (
        f"{LAST} a = LayerNormalization(t, g, b) c = MatMul(a, m) e = Add(c, b) z = Softmax(e) {FIRST}",
        "layer_norm conv softmax",
    ),
    "tokens": (f"{TOKENS} a = MatMul(t, m) c = Erf(a) z = Add(c, t) {UNTOKENS}", "conv elementwise add"),
    "padded, channels last": (
        f"{LAST} z = Pad(t, last) a = Transpose<perm=[0,3,1,2]>(z) y = Conv(a, k)",
        "conv",
    ),
    "depth to space": ('y = DepthToSpace<blocksize=2, mode="CRD">(x)', "pixel_shuffle"),
    "depth to space, DCR": ("a = Tanh(x) c = Concat<axis=1>(x, a) y = DepthToSpace<blocksize=2>(c)", None),
    "even: unshuffle": (
        f"{HALVES} c = Transpose<perm=[0,1,3,5,2,4]>(a) back = Concat<axis=0>(i_1, i16, h2, w2) y = Reshape(c, back)",
        "pixel_unshuffle",
    ),
    "even: unshuffle, from the end": (
        HALVES.replace("(n, i4", "(i_1, i4") + " c = Transpose<perm=[0,1,3,5,2,4]>(a) "
        "back = Concat<axis=0>(i_1, i16, h2, w2) y = Reshape(c, back)",
        "pixel_unshuffle",
    ),
    "strided as it is": (
        "a = GlobalAveragePool(x) f = Reshape(a, i_1) m1 = Squeeze(n) r = Range(first, m1, step) c = Mul(r, i4) "
        "u = Unsqueeze(c, i1) places = Add(u, row) y = Gather(f, places)",
        "global_pool reshape",
    ),
    "even: space to depth": ("y = SpaceToDepth<blocksize=2>(x)", None),
    "even: windows": (
        f"{HALVES} c = Transpose<perm=[0,2,4,3,5,1]>(a) rows = Concat<axis=0>(i_1, i4, i4) e = Reshape(c, rows) "
        "p = Transpose<perm=[0,2,1]>(e) q = MatMul(e, p) r = Softmax(q) cs = Shape(c) o = Reshape(r, cs) "
        "v = Transpose<perm=[0,5,1,3,2,4]>(o) y = Reshape(v, s)",
        None,
    ),
    "even: six axes": (f"{HALVES} c = ReduceMax<axes=[3,5]>(a) e = Sub(a, c) y = Reshape(e, s)", None),
    "attention": (
        f"{TOKENS} a = Reshape(t, heads) q = Transpose<perm=[0,2,1,3]>(a) c = Transpose<perm=[0,2,3,1]>(a) "
        "e = MatMul(q, c) p = Softmax(e) o = MatMul(p, q) v = Transpose<perm=[0,2,1,3]>(o) r = Reshape(v, merged) "
        f"z = MatMul(r, m) {UNTOKENS}",
        "view view view scale attention conv view",
    ),
    "attention to fewer keys": (
        f"{TOKENS} a = Transpose<perm=[0,2,1]>(t) c = Slice(a, i1, i4, i2) e = MatMul(t, c) lower = Mul(e, half) "
        f"p = Softmax(lower) o = Tanh(c) v = Transpose<perm=[0,2,1]>(o) z = MatMul(p, v) {UNTOKENS}",
        "view slice tanh view attention view",
    ),
    "einsum": (
        'a = Einsum<equation="bchw,bdhw->bdc">(x, x) y = Einsum<equation="...dc,ce,...chw->...ewh">(a, m, x)',
        None,
    ),
    "shuffled channels": (
        "to = Concat<axis=0>(n, i2, i2, h, w) a = Reshape(x, to) c = Transpose<perm=[0,2,1,3,4]>(a) y = Reshape(c, s)",
        "transpose",
    ),
    "sides swapped": ("to = Concat<axis=0>(n, i4, w, h) a = Reshape(x, to) y = Conv<pads=[1,1,1,1]>(a, k)", None),
    "strips": ("a = ReduceMean<axes=[2]>(x) c = ReduceMin<axes=[3]>(x) e = Mul(a, c) y = Max(e, x, half)", None),
    "stacked": (
        "a = Unsqueeze(x, i0) c = Tanh(a) e = Concat<axis=0>(a, c) y = ReduceSum<keepdims=0>(e, i0)",
        "tanh add",
    ),
    "one of several heads": (
        f"{TOKENS} a = Reshape(t, heads) c = Transpose<perm=[2,0,3,1]>(a) y = Gather(c, step)",
        "split view",
    ),
    "an empty skip": (
        "to = Concat<axis=0>(n, i0, h, w) a = ConstantOfShape(to) c = Shape<start=2>(a) e = Concat<axis=0>(n, i4, c) "
        'p = MaxPool<kernel_shape=[2,2]>(x) r = Resize<mode="linear">(p, , , e) y = Concat<axis=1>(r, a, x)',
        "pool resize concat",
    ),
    "repeated as Keras does": (
        f"{LAST} a = Unsqueeze(t, i2) c = Tile(a, thrice) h3 = Mul(h, i3) to = Concat<axis=0>(n, h3, w, i4) "
        f"z = Reshape(c, to) {FIRST}",
        "upsample",
    ),
    "masked": (
        "a = Greater(x, one) c = Slice(a, i1, end, i1) e = Pad(c, front) "
        "p = Where(e, lowest, x) y = Softmax<axis=1>(p)",
        None,
    ),
    "assigned to channels": (
        "t = Transpose<perm=[1,0,2,3]>(x) a = GatherND(t, two_rows) c = Tanh(a) e = ScatterND(t, two_rows, c) "
        "y = Transpose<perm=[1,0,2,3]>(e)",
        None,
    ),
    "sizes that are split": (
        "a, c, e, f = Split(s) to = Concat<axis=0>(a, c, f, e) y = Reshape(x, to)",
        "view",
    ),
    "positions": (
        "m1 = Squeeze(w) r = Range(step, m1, step) a = Concat<axis=0>(r, i16) c = Cast<to=1>(a) "
        "e = Sin(c) y = Add(x, e)",
        None,
    ),
    "summed along a mask": (
        "a = ConstantOfShape<value=float[1]{1}>(s) c = CumSum(a, second) e = CumSum<reverse=1, exclusive=1>(x, second) "
        "y = Mul(c, e)",
        None,
    ),
    "a standardised weight": (
        "a = Reshape(k, filters) c, e, f = BatchNormalization<training_mode=1>(a, g, b, g, g) ks = Shape(k) "
        "p = Reshape(c, ks) y = Conv<pads=[1,1,1,1]>(x, p)",
        None,
    ),
    "a test": ("a = Less(x, half) c = Cast<to=1>(a) e = Where(a, x, gamma) y = Sub(e, c)", None),
    "log softmax": ("y = LogSoftmax<axis=2>(x)", None),
    "by a size": ("a = Mul(h, w) c = Cast<to=1>(a) r = Sqrt(c) e = Div(x, r) y = Div(c, e)", None),
    "ones like": ("a = ConstantOfShape<value=float[1]{2}>(s) y = Concat<axis=1>(x, a)", None),
    "spread": ("a = GlobalAveragePool(x) c = Expand(a, s) e = Concat<axis=3>(x, c) y = Tile(e, twice)", None),
    "rolled": ("a = Slice(x, i1, end, i3) c = Slice(x, i0, i1, i3) y = Concat<axis=3>(a, c)", None),
    "flipped and strided": ("a = Slice(x, i_1, start, i2, i_1) y = Slice(a, i1, end, i3, i2)", None),
    "split rows": ("e = Tanh(x) c = Concat<axis=2>(x, e) a, y = Split<axis=2>(c)", None),
    "a sequence": ("a = SplitToSequence<axis=1, keepdims=0>(x) y = SequenceAt(a, first)", None),
    "gathered": ("y = Gather<axis=1>(x, picks)", None),
    "reflected": ('y = Pad<mode="reflect">(x, pads)', "pad"),
    "padded with a number": ("y = Pad(x, wide, two)", None),
    "resized by scales": ('y = Resize<mode="cubic">(x, , scales)', None),
    "resized back": (
        'a = Conv<strides=[3,2], pads=[1,1,1,1]>(x, k) y = Resize<mode="linear", '
        'coordinate_transformation_mode="align_corners">(a, , , s)',
        "conv resize",
    ),
    "cropped to its input": (
        "a = Conv<strides=[2,2], pads=[1,1,1,1]>(x, k) c = ConvTranspose<strides=[2,2]>(a, k) e = Slice(c, i0, h, i2) "
        "y = Slice(e, i0, w, i3)",
        "conv deconv",
    ),
    "weight norm": (
        "a = ReduceL2<axes=[1,2,3]>(d) e = Div(d, a) "
        "y = Conv<group=2, strides=[2,1], dilations=[1,2], pads=[1,1,1,1]>(x, e, b)",
        None,
    ),
    "weight norm, transposed": (
        "a = ReduceL2<axes=[1,2,3]>(d) e = Div(d, a) "
        "y = ConvTranspose<group=2, strides=[3,2], dilations=[1,2], pads=[3,0,0,1], output_padding=[2,0]>(x, e, b)",
        None,
    ),
    "two branches with one name": (
        "a = Equal(i4, i4) "
        + " ".join(
            f"{y} = If(a) <then_branch = p () => (float[] c) {{ e = Constant<value=float{{{n}}}>() c = Mul({x}, e) }}, "
            f"else_branch = q () => (float[] c) {{ c = Neg({x}) }}>"
            for x, n, y in (("x", 2, "z"), ("z", 3, "y"))
        ),
        None,
    ),
    "a branch on sizes": (
        "a = Equal(i4, i4) y = If(a) <then_branch = p () => (float[] c) { c = Relu(x) }, "
        "else_branch = q () => (float[] e) { e = Neg(x) }>",
        "relu",
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_it_agrees_with_onnx_runtime_and_so_does_its_export(name, runtime, path, tmp_path):
    body, layers = FILES[name]
    write(path, f"{IMAGE} {{ {SIZES} {body} }}", **STORED)
    net, run = cg.load_onnx(path, "reference"), runtime(path)
    assert layers is None or kinds(net) == layers.split()
    net.save(tmp_path / "model")
    net.export_onnx(path)
    loaded, exported = cg.load(tmp_path / "model", "reference"), runtime(path)
    for dims in EVEN if name.startswith("even") else ANY:
        xs = [noise(*dims)]
        for got in (predict(net, xs), predict(loaded, xs), exported(xs)):
            assert_agree(got, run(xs))


def test_a_size_that_the_file_cannot_take_is_refused(onnx, path):
    write(path, f"{IMAGE} {{ {SIZES} {HALVES} c = Relu(a) y = Reshape(c, s) }}", **STORED)
    with pytest.raises(cg.ShapeError, match='Reshape "a"'):
        predict(cg.load_onnx(path, "reference"), [noise(1, 4, 5, 6)])


@pytest.mark.parametrize("kind", ["float", "int64"])
def test_an_input_may_have_one_number_for_each_sample(kind, runtime, path, tmp_path):
    body = "{ a = Cast<to=1>(t) c = Unsqueeze(a, axes) e = Mul(c, gamma) f = Sin(e) y = Add(x, f) }"
    write(path, f"(float[n,4,h,w] x, {kind}[n] t) => (float[] y) {body}", axes=np.array([1, 2, 3]), gamma=(4, 1, 1))
    xs = [noise(3, 4, 5, 6), np.array([0, 7, 2], np.float32 if kind == "float" else np.int64)]
    wanted = runtime(path)(xs)
    cg.load_onnx(path, "reference").save(tmp_path / "model")
    net = cg.load(tmp_path / "model", "reference")
    net.resize([each.shape for each in xs])
    assert_agree(predict(net, xs), wanted)
    net.export_onnx(path)
    assert_agree(runtime(path)([xs[0], xs[1].astype(np.float32)]), wanted)


def test_a_label_may_pick_a_row_of_a_stored_matrix(runtime, path):
    body = "{ a = Gather(table, t) c = Unsqueeze(a, space) y = Add(x, c) }"
    write(path, f"(float[n,4,h,w] x, int64[n] t) => (float[] y) {body}", table=(5, 4), **STORED)
    xs = [noise(3, 4, 5, 6), np.array([0, 4, -2])]
    assert_agree(predict(cg.load_onnx(path, "reference"), xs), runtime(path)(xs))


@pytest.mark.parametrize(
    ("body", "culprit"),
    [
        ("a = ReduceMean<axes=[0]>(x) y = Sub(x, a)", 'ReduceMean "a"'),
        ("a = Cast<to=1>(n) y = Div(x, a)", 'Div "y"'),
        ("a = Cast<to=1>(n) y = Min(x, a)", 'Min "y"'),
        ("a = Transpose<perm=[1,0,2,3]>(x) y = Reshape(a, s)", 'Reshape "y"'),
        ("a = GlobalMaxPool(x) c = Transpose<perm=[2,1,0,3]>(a) y = Sub(a, c)", 'Sub "y"'),
        (
            "a = Transpose<perm=[1,0,2,3]>(x) c = ConstantOfShape<value=float[1]{1}>(n) e = ConstantOfShape(n) "
            "z = GroupNormalization<num_groups=1>(a, c, e) y = Transpose<perm=[1,0,2,3]>(z)",
            'GroupNormalization "z"',
        ),
    ],
)
def test_samples_may_meet_only_at_the_batch_that_the_file_fixes(body, culprit, runtime, path):
    body, opset = f"{{ {SIZES} {body} }}", 21 if "Group" in body else 17
    write(path, f"{IMAGE} {body}", opset, **STORED)
    with pytest.raises(cg.UnsupportedError, match=f"{culprit}: the batch, whose samples it mixes"):
        cg.load_onnx(path, "reference")
    write(path, f"(float[3,4,6,8] x) => (float[] y) {body}", opset, **STORED)
    net, x = cg.load_onnx(path, "cpu"), noise(3, 4, 6, 8)
    assert_agree(predict(net, [x]), runtime(path)([x]))
    with pytest.raises(cg.ShapeError, match="whose samples it mixes"):
        net.predict(x[:1])


def test_a_file_with_fixed_sizes_has_its_reshapes_follow_others(runtime, path):
    body = "{ a = Reshape(x, rows) c = InstanceNormalization(a, ones, zeros) y = Reshape(c, back) }"
    write(path, f"{IMAGE} {{ s = Shape(x) {body[1:].replace('back', 's')}", rows=np.array([0, 2, -1]), **STORED)
    x = noise(3, 4, 5, 7)
    wanted = runtime(path)([x])
    write(
        path,
        f"(float[1,4,6,8] x) => (float[] y) {body}",
        rows=np.array([1, 2, 96]),
        back=np.array([1, 4, 6, 8]),
        **STORED,
    )
    assert_agree(predict(cg.load_onnx(path, "reference"), [x]), wanted)


@pytest.mark.parametrize("divisor", ["d = Constant<value=float{41}>()", "d = Cast<to=1>(w)"])
@pytest.mark.parametrize("rounding", ["y = Floor(q)", "c = Cast<to=7>(q) y = Cast<to=1>(c)"])
def test_a_quotient_that_is_rounded_is_exact(divisor, rounding, onnx, path):
    write(
        path, f"{IMAGE} {{ {SIZES} {divisor} q = Div(x, d) {rounding} }}", **{n: STORED[n] for n in ("i0", "i2", "i3")}
    )
    x = np.arange(4 * 41, dtype=np.float32).reshape(1, 4, 1, 41)
    assert np.array_equal(predict(cg.load_onnx(path, "cpu"), [x])[0], x // 41)


def test_opset_10_shrinks_only_where_runtimes_agree(runtime, path):
    write(path, f"{IMAGE} {{ y = Resize(x, scales) }}", 10, scales=np.float32([1, 1, 0.5, 1.5]))
    x = noise(2, 4, 7, 5)
    assert_agree(predict(cg.load_onnx(path, "reference"), [x]), runtime(path)([x]))
    write(path, f"{IMAGE} {{ y = Resize(x, scales) }}", 10, scales=np.float32([1, 1, 0.6, 1.5]))
    with pytest.raises(cg.UnsupportedError, match="runtimes disagree on which pixels stay"):
        cg.load_onnx(path, "reference")


def test_a_nearest_pixel_that_float32_makes_a_tie_is_that_of_onnxs_reference(onnx, path):
    from onnx.reference import ReferenceEvaluator

    body = 'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, , scales)'
    model = write(path, f"{IMAGE} {{ {body} }}", 19, scales=np.float32([1, 1, 1.7, 1]))
    x = noise(1, 4, 22, 1)  # 17 / float32(1.7) is just under 10, which ONNX Runtime rounds it to
    assert_agree(predict(cg.load_onnx(path, "reference"), [x]), ReferenceEvaluator(model).run(None, {"x": x}))


def test_a_layers_square_weight_in_arithmetic_is_refused_as_any_other(onnx, path):
    body = (
        'a = GlobalMaxPool(x) f = Flatten(a) c = MatMul(f, "fc.weight") u = Unsqueeze(c, i2) y = MatMul("fc.weight", u)'
    )
    write(path, f"{IMAGE} {{ {body} }}", **{"fc.weight": (4, 4)}, i2=STORED["i2"])
    with pytest.raises(cg.UnsupportedError, match="belongs to a layer"):
        cg.load_onnx(path, "reference")
