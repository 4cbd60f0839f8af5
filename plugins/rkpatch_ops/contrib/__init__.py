"""Rules for ONNX Runtime's contrib operators, most of which are in the domain com.microsoft."""
