from voxfleet_services.nn.onnx_model import OnnxModel as Graph  # SHIM

__all__ = ["Graph"]  # SHIM
