"""`predict` cuts a batch up, so it may be free only where samples stay apart."""

import numpy as np
import pytest

import cudnngraph as cg
from tests.numerics import noise
from tests.onnx_files.files import assert_agree, predict, write

pytestmark = pytest.mark.peer

SIZES = (
    "s = Shape(x) n = Gather(s, i0) h = Gather(s, i2) w = Gather(s, i3) chw = Shape<start=1>(x) r = Sin(x) "
    "n2 = Mul(n, i2) by_pairs = Concat<axis=0>(n, i2, chw) by_halves = Concat<axis=0>(i2, n, chw) "
    "both = Concat<axis=0>(n2, chw)"
)
LISTS = {"end": [2**63 - 1], "start": [-(2**63) + 1], "twice": [2, 1, 1, 1], "rows": [-1, 32], "planes": [-1, 1, 0, 0]}
STORED = {
    **{f"i{n}".replace("-", "_"): np.array([n]) for n in (-1, 0, 1, 2, 3, 4)},
    **{name: np.array(numbers) for name, numbers in LISTS.items()},
    "ones": np.ones(3, np.int64),
    "k": (4, 4, 1, 1),
    "m": (4, 4),
    "gamma": (1, 4, 1, 1),
    "pair": (2, 4, 1, 1),
}
JOINED, TILED = "j = Concat<axis=0>(x, r)", "j = Tile(x, twice)"
WOVEN = "u = Unsqueeze(x, i1) v = Unsqueeze(r, i1) t = Concat<axis=1>(u, v) j = Reshape(t, both)"
HALVES = "a = Slice(c, i0, n, i0) b = Slice(c, n, end, i0) y = Sub(a, b)"
EVERY_OTHER = "a = Slice(c, i0, end, i0, i2) b = Slice(c, i1, end, i0, i2) y = Sub(a, b)"
OVER_PAIRS = "a = Reshape(c, by_pairs) y = ReduceMax<axes=[1], keepdims=0>(a)"
OVER_HALVES = "a = Reshape(c, by_halves) y = ReduceMax<axes=[0], keepdims=0>(a)"
PAIRS_SPREAD = "times = Concat<axis=0>(n, ones) e = Tile(pair, times) c = Add(j, e)"
CONV = "c = Conv(j, k)"

APART = {
    "joined, then halves": f"{JOINED} {CONV} {HALVES}",
    "joined, then split": f"{JOINED} {CONV} a, b = Split<axis=0>(c) y = Sub(a, b)",
    "joined, then reshaped": f"{JOINED} {CONV} {OVER_HALVES}",
    "tiled, then halves": f"{TILED} e = Concat<axis=0>(r, x) c = Mul(j, e) {HALVES}",
    "woven, then every other": f"{WOVEN} {CONV} {EVERY_OTHER}",
    "woven, then reshaped": f"{WOVEN} {CONV} {OVER_PAIRS}",
    "woven, with a constant for each": f"{WOVEN} {PAIRS_SPREAD} {OVER_PAIRS}",
    "joined, with a constant for all": f"{JOINED} e = Expand(gamma, both) c = Concat<axis=1>(j, e) {HALVES}",
    "joined to zeros": f"z = ConstantOfShape(s) j = Concat<axis=0>(x, z) {CONV} {HALVES}",
    "channels in the batch": "a = Reshape(x, planes) c = Softmax<axis=2>(a) y = Reshape(c, s)",
    "tokens before the batch": (
        "to = Concat<axis=0>(i_1, n, i4) t = Transpose<perm=[2,3,0,1]>(x) a = Reshape(t, to) c = MatMul(a, m) "
        "e = Softmax<axis=0>(c) back = Shape(t) f = Reshape(e, back) y = Transpose<perm=[2,3,0,1]>(f)"
    ),
    "windows in the batch": (
        "h2 = Div(h, i2) w2 = Div(w, i2) to = Concat<axis=0>(n, i4, h2, i2, w2, i2) a = Reshape(x, to) "
        "t = Transpose<perm=[0,2,4,3,5,1]>(a) flat = Concat<axis=0>(i_1, i4, i4) c = Reshape(t, flat) "
        "e = MatMul(c, c) all = Shape<end=1>(e) each = Mul(h2, w2) count = Div(all, each) "
        "back = Concat<axis=0>(count, h2, w2, i2, i2, i_1) f = Reshape(e, back) "
        "g = Transpose<perm=[0,5,1,3,2,4]>(f) y = Reshape(g, s)"
    ),
}
MIXED = {
    "joined, then every other": f"{JOINED} {CONV} {EVERY_OTHER}",
    "joined, then reshaped": f"{JOINED} {CONV} {OVER_PAIRS}",
    "tiled, then every other": f"{TILED} {CONV} {EVERY_OTHER}",
    "tiled, then reshaped": f"{TILED} {CONV} {OVER_PAIRS}",
    "woven, then halves": f"{WOVEN} {CONV} {HALVES}",
    "woven, then reshaped": f"{WOVEN} {CONV} {OVER_HALVES}",
    "woven and joined": f"{WOVEN} e = Concat<axis=0>(x, r) c = Mul(j, e) {HALVES}",
    "joined, with a constant for every other": f"{JOINED} {PAIRS_SPREAD} {HALVES}",
    "joined, then shifted": f"{JOINED} stop = Add(n, i1) y = Slice(j, i1, stop, i0)",
    "joined, then reversed": f"{JOINED} c = Slice(j, i_1, start, i0, i_1) {HALVES}",
    "a crop at the batch size": "stop = Add(n, i1) y = Slice(x, n, stop, i3)",
    "the channels' part of the batch": (
        "to = Concat<axis=0>(i4, n, h, w) a = Reshape(x, to) y = Transpose<perm=[1,0,2,3]>(a)"
    ),
}


def written(path, body, dims="n,4,h,w"):
    write(path, f"(float[{dims}] x) => (float[] y) {{ {SIZES} {body} }}", **STORED)
    return path


@pytest.mark.parametrize("body", APART.values(), ids=APART)
def test_samples_that_stay_apart_come_in_any_number(body, runtime, path):
    net, run = cg.load_onnx(written(path, body), "reference"), runtime(path)
    net.resize((3, 4, 4, 6))
    for dims in (7, 4, 4, 6), (5, 4, 2, 8):
        assert_agree(predict(net, [noise(*dims)]), run([noise(*dims)]))


@pytest.mark.parametrize("body", MIXED.values(), ids=MIXED)
def test_samples_that_meet_need_a_fixed_batch(body, runtime, path):
    run, x = runtime(written(path, body)), noise(5, 4, 2, 6)
    assert not np.allclose(run([x])[0], np.concatenate([run([part])[0] for part in (x[:3], x[3:])]))
    with pytest.raises(cg.UnsupportedError, match="whose samples it mixes"):
        cg.load_onnx(path, "reference")
    net = cg.load_onnx(written(path, body, "5,4,2,6"), "reference")
    assert_agree(predict(net, [x]), run([x]))
    with pytest.raises(cg.ShapeError, match="whose samples it mixes"):
        net.predict(x[:2])


def test_a_size_at_which_samples_would_meet_is_refused(runtime, path):
    net = cg.load_onnx(written(path, "a = Reshape(x, rows) c = Softmax(a) y = Reshape(c, s)"), "reference")
    net.resize((4, 4, 4, 6))
    assert_agree(predict(net, [noise(5, 4, 4, 6)]), runtime(path)([noise(5, 4, 4, 6)]))
    with pytest.raises(cg.ShapeError, match="keeps its samples apart"):
        net.predict(noise(4, 4, 2, 6))
