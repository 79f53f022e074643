import pytest


@pytest.fixture(scope="session")
def onnx():
    return pytest.importorskip("onnx")


@pytest.fixture(scope="session")
def runtime():
    """`runtime(path)` opens a file in ONNX Runtime, and gives a function from a list of inputs to the outputs."""
    ort = pytest.importorskip("onnxruntime")
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3

    def open_file(path):
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda xs: session.run(None, {each.name: x for each, x in zip(session.get_inputs(), xs, strict=True)})

    return open_file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"
