"""Draw what a YOLOv8 or YOLO11 finds in a picture: python yolo_boxes.py MODEL PICTURE RESULT"""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageOps

try:
    from session import Session  # in a board's folder
except ImportError:
    from rkpatch import Session

LEAST_SCORE, MOST_OVERLAP = 0.25, 0.45


def overlaps(box, others):
    """The intersection over the union, for boxes as left, top, right, bottom."""
    common = np.prod(np.clip(np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2]), 0, None), 1)
    return common / (np.prod(box[2:] - box[:2]) + np.prod(others[:, 2:] - others[:, :2], 1) - common + 1e-9)


model, source, result = sys.argv[1:]
picture = ImageOps.exif_transpose(Image.open(source)).convert("RGB")
with Session(model) as session:
    (image,) = session.inputs
    size = np.array(image["shape"][:1:-1])  # width, height
    step = max(picture.size / size)  # pixels of the picture for each of the input
    left, top = (picture.size - step * size) / 2
    letterbox = picture.transform(
        tuple(size), Image.AFFINE, (step, 0, left, 0, step, top), Image.BILINEAR, fillcolor=(114, 114, 114)
    )
    (output,) = session.run({image["name"]: np.asarray(letterbox).transpose(2, 0, 1)}).values()

centres, sizes, scores = np.split(output[0].T, [2, 4], 1)
boxes = np.hstack([centres - sizes / 2, centres + sizes / 2]) * step + [left, top, left, top]
classes, scores = scores.argmax(1), scores.max(1)
waiting, draw = np.argsort(-scores)[: (scores > LEAST_SCORE).sum()], ImageDraw.Draw(picture)
while waiting.size:
    best, rest = waiting[0], waiting[1:]
    waiting = rest[(classes[rest] != classes[best]) | (overlaps(boxes[best], boxes[rest]) < MOST_OVERLAP)]
    draw.rectangle(boxes[best].tolist(), outline="red", width=3)
    draw.text((boxes[best, :2] + 4).tolist(), f"{classes[best]}: {scores[best]:.2f}", fill="red")
    print(f"class {classes[best]}, score {scores[best]:.2f}, box {boxes[best].round().astype(int).tolist()}")
picture.save(result)
