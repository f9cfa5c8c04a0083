"""Writing a model and its decision rule as one ONNX file."""
