import pytest

pytest.importorskip("onnxruntime", reason="onnxruntime has no wheel for Intel Macs")
