"""onnxsim's own process: it answers each serialized model on standard input with a simpler one, or with an error."""

import os
import pickle
import sys

import onnx

# Only what cannot hurt. Among those left out, some fuse nodes into operators that the chips lack, some write the
# batch into a Reshape, some reorder a GELU so that Rockchip's compiler no longer knows it, and some undo rules.
PASSES = {
    "eliminate_common_subexpression", "eliminate_consecutive_idempotent_ops", "eliminate_deadend",
    "eliminate_duplicate_initializer", "eliminate_identity", "eliminate_nop_cast", "eliminate_nop_concat",
    "eliminate_nop_dropout", "eliminate_nop_expand", "eliminate_nop_flatten", "eliminate_nop_pad",
    "eliminate_nop_reshape", "eliminate_nop_split", "eliminate_nop_transpose", "eliminate_nop_with_unit",
    "eliminate_optional_get_element", "eliminate_optional_has_element", "eliminate_unused_initializer",
    "extract_constant_to_initializer", "fuse_add_bias_into_conv", "fuse_bn_into_conv", "fuse_consecutive_reshapes",
    "fuse_consecutive_squeezes", "fuse_consecutive_transposes", "fuse_consecutive_unsqueezes", "fuse_reshape_family",
}  # fmt: skip
FOLD_LIMIT = "64KB"


def serve() -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # onnxsim prints
    import onnxsim
    from onnxsim.onnxsim_cpp2py_export import _list_optimizers, _list_other_optimizers

    # Its lists of passes are complete only after its first call, and some "other" ones run by default too.
    tiny = '<ir_version: 8, opset_import: ["": 13]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
    onnxsim.simplify(onnx.parser.parse_model(tiny), certify=False)
    skipped = sorted({*_list_optimizers(), *_list_other_optimizers()} - PASSES)
    while True:
        request = pickle.load(sys.stdin.buffer)  # its EOFError ends the process with its parent
        try:
            model = onnx.ModelProto.FromString(request)
            model, _ = onnxsim.simplify(
                model, skipped_optimizers=skipped, tensor_size_threshold=FOLD_LIMIT, certify=False
            )
            answer = model.SerializeToString()
        except Exception as error:
            answer = " ".join(str(error).split())[:300]
        pickle.dump(answer, answers)
        answers.flush()
        model = request = answer = None


if __name__ == "__main__":
    serve()
