"""Export of a fit as an ONNX model. Importing this package requires the `onnx` extra."""

try:
    import onnx  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'to_onnx needs the onnx package. Install it with: pip install "imbalanced-rf[onnx]"'
    ) from error
