"""Which of a target's precisions are quantized."""


def is_quantized(precision: str) -> bool:
    """Whether a model in this precision has integer tensors or weights, and so needs calibration."""
    return precision != "fp16"
