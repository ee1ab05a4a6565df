"""Models as ONNX graphs, for serving without PyTorch."""
