"""ONNX: `writer` and `reader`, each of which needs the onnx package. See docs/onnx.md."""

PLANNED_DIMS_KEY = "cudnngraph.input_dims"  # in a file's metadata: what its free axes were when it was written
