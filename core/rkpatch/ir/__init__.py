"""The graph, and its way to and from ONNX's protocol buffers."""
