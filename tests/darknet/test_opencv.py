"""The same files give the same tensors in OpenCV 4."""

import numpy as np
import pytest

import cudnngraph as cg
from cudnngraph.formats.darknet import layers
from cudnngraph.graph import ops
from tests.darknet.files import DETECTOR, DETECTOR_SHAPES, drawn, packed, predict, write
from tests.numerics import error, noise

pytestmark = pytest.mark.peer


def opencv_heads(cfg, weights, x):
    """Its detection layers decode the boxes, so this reads the layers that feed them."""
    cv2 = pytest.importorskip("cv2")
    cv2.setNumThreads(1)
    net = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    names = net.getLayerNames()
    net.setInput(x)
    return net.forward([names[index - 1] for index, name in enumerate(names) if name.startswith("permute")])


def largest_difference(got, wanted):
    assert [each.shape for each in got] == [each.shape for each in wanted]
    return max(float(np.abs(ours - theirs).max()) for ours, theirs in zip(got, wanted, strict=True))


def test_a_small_detector(tmp_path):
    # OpenCV's defaults are not all Darknet's.
    cfg = DETECTOR.replace("filters=6\n\n", "filters=6\nactivation=logistic\n\n").replace(
        "filters=6", "filters=6\nsize=1"
    )
    cfg = cfg.replace("size=2\n\n", "size=2\nstride=1\n\n").replace("[upsample]", "[upsample]\nstride=2")
    paths, x = write(tmp_path, cfg, packed(drawn(DETECTOR_SHAPES))), noise(1, 3, 8, 12)
    assert largest_difference(predict(cg.load_darknet(*paths, "cpu"), x), opencv_heads(*paths, x)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("opencv_eps", [False, True])
def test_yolo_fastest_before_and_after_folding(public_data, opencv_eps, monkeypatch, record_property):
    """OpenCV's batch norm has eps 1e-6, not Darknet's 1e-5. With that set aside, the bound is absolute too."""
    from skimage import data, transform

    if opencv_eps:
        monkeypatch.setattr(layers, "BATCH_NORM", ops.BatchNorm(eps=1e-6))
    paths = [public_data / "yolo-fastest" / f"yolo-fastest-1.1.{kind}" for kind in ("cfg", "weights")]
    photographs = [transform.resize(each(), (320, 320)) for each in (data.astronaut, data.chelsea, data.coffee)]
    x = np.ascontiguousarray(np.moveaxis(photographs, -1, 1), np.float32)
    wanted, net = opencv_heads(*paths, x), cg.load_darknet(*paths, "cpu")
    assert [each.shape for each in wanted] == [(3, 255, 10, 10), (3, 255, 20, 20)]

    unfolded = predict(net, x)
    net.fold_batch_norm()
    assert not any("batch_norm" in name for name in net.parameters())
    for stage, got in (("unfolded", unfolded), ("folded", net.predict(x))):
        absolute = largest_difference(got, wanted)
        relative = max(error(*pair) for head in zip(got, wanted, strict=True) for pair in zip(*head, strict=True))
        record_property(stage, f"{absolute:.1e} absolute, {relative:.1e} relative")
        assert relative <= 1e-3
        assert absolute <= 1e-3 or not opencv_eps
