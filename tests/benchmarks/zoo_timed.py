# /// script
# requires-python = ">=3.11"
# dependencies = [
#     "huggingface-hub==2.8.0",
#     "numpy==2.4.6",
#     "onnx==1.24.0",
#     "onnx-ir==1.2.0",
#     "onnxruntime==1.32.0",
#     "onnxscript==0.7.2",
#     "onnxslim==0.1.99",
#     "timm==1.0.31",
#     "torch==2.14.1",
#     "torchvision==0.29.1",
#     "transformers==5.23.0",
#     "ultralytics-opencv-headless==8.4.190",
# ]
# ///
"""Rebuild networks whose speed on real boards Rockchip has published.

    uv run zoo_timed.py CACHE [NAME ...]

The weights are random. The YOLO heads end as Rockchip's do, before the boxes are decoded. These are rebuilds from a
description, not Rockchip's files. `npu_time/board_fps.tsv` has the published figures.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn
from zoo import STANDARD, UNIT, Input, main
from zoo_torch import condition, draw, timm_model


@dataclass(frozen=True)
class Timed:
    build: Callable[[], nn.Module]
    inputs: Sequence[Input]
    source: str
    licence: str
    task: str = "a network with a published speed"

    def write(self, path):
        torch.manual_seed(0)
        model = self.build().eval()
        condition(model, self.inputs)
        names = [spec.name for spec in self.inputs]
        torch.onnx.export(model, draw(self.inputs), path, input_names=names, opset_version=12, dynamo=False)
        return {"source": self.source, "licence": self.licence, "weights": "random", "exporter": "torchscript"}


def raw_head(head, features):
    """For each scale, the bins of the boxes, the scores and their clipped sum."""
    one_to_one = type(head).__name__ == "v10Detect"
    boxes, classes = (head.one2one_cv2, head.one2one_cv3) if one_to_one else (head.cv2, head.cv3)
    outputs = []
    for level, x in enumerate(features):
        scores = classes[level](x).sigmoid()
        outputs += [boxes[level](x), scores] + ([] if one_to_one else [scores.sum(1, keepdim=True).clamp(0, 1)])
        if hasattr(head, "proto"):
            outputs.append(head.cv4[level](x))
    return (*outputs, head.proto(features[0])) if hasattr(head, "proto") else tuple(outputs)


def anchor_head(head, features):
    """YOLOv5's first head: one Conv for each scale, to 85 numbers for each of three anchors."""
    return tuple(conv(x).sigmoid() for conv, x in zip(head.anchor_convs, features))


def build_yolo(name):
    os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
    from ultralytics import YOLO

    model = YOLO(f"{name.removesuffix('_relu')}.yaml").model
    head = model.model[-1]
    head.forward = partial(anchor_head if name.startswith("yolov5") else raw_head, head)
    if name.startswith("yolov5"):
        head.anchor_convs = nn.ModuleList(nn.Conv2d(branch[0].conv.in_channels, 255, 1) for branch in head.cv2)
    for layer in list(model.modules()):
        kind = type(layer).__name__
        if kind in ("C2f", "C3k2", "C2fCIB"):
            layer.forward = layer.forward_split
        if kind == "Conv" and name.endswith("_relu"):
            layer.act = nn.ReLU()
        if kind == "RepVGGDW":
            layer.eval()
            for part in (layer.conv, layer.conv1):
                part.conv = nn.utils.fuse_conv_bn_eval(part.conv, part.bn)
            layer.fuse()
            layer.forward = layer.forward_fuse
    return model


def yolo(name):
    return Timed(
        partial(build_yolo, name), [Input("images", (1, 3, 640, 640), UNIT)], f"ultralytics:{name}", "AGPL-3.0"
    )


def classifier(name):
    return Timed(partial(timm_model, name), [Input("input", (1, 3, 224, 224), STANDARD)], f"timm:{name}", "Apache-2.0")


YOLOS = (
    "yolov5n", "yolov5s_relu", "yolov8n", "yolov8s", "yolov8m", "yolov8n-seg", "yolov8s-seg",
    "yolov10n", "yolov10s", "yolo11n", "yolo11s", "yolo11m",
)  # fmt: skip
MODELS = {
    "mobilenetv2": classifier("mobilenetv2_100"),
    "resnet50_v2": classifier("resnetv2_50"),
    **{name: yolo(name) for name in YOLOS},
}

if __name__ == "__main__":
    raise SystemExit(main(MODELS, __doc__))
