"""jaxpool against stock lax, PyTorch and ONNX Runtime. Run `python -m benchmarks`."""
