"""Export to ONNX. Importing this package requires the extra [onnx]."""

from neuronet.errors import NeuroNetError

try:
    from neuronet.formats.onnx.writer import build_net_model, write_onnx
except ModuleNotFoundError as error:
    raise NeuroNetError(f'ONNX export needs the package {error.name}: pip install ".[onnx]" in the clone') from None

__all__ = ["build_net_model", "write_onnx"]
