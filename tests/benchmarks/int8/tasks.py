"""How much of a task survives `rkpatch build` at its defaults, judged apart from rkpatch.

python tests/benchmarks/int8/tasks.py CHIP detections MODEL.onnx PICTURES    a YOLO at 320x320
python tests/benchmarks/int8/tasks.py CHIP language MODEL.onnx               one from export.py
python tests/benchmarks/int8/tasks.py CHIP lines MODEL.onnx                  PP-OCR's recogniser
"""

import random
import re
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import rkpatch

sys.path.insert(0, str(Path(__file__).parents[2]))
from simulating import simulate
from support import session

THRESHOLD = 0.25


def compare(chip, model, samples, folder, mean=0, std=1, **options):
    """For each sample, the first output in the simulator and in float."""
    normalization = {} if std == 1 else {"mean": mean, "std": std}
    report = rkpatch.build(model, folder / "out.rknn", target=chip, **normalization, **options)
    print(*report.builds[0].lines(), sep="\n")
    simulated, original = simulate(samples, built=folder / "out.rknn"), session(model)
    print(f"cost {simulated.cost:.2f}")
    for inputs, got in zip(samples, simulated.outputs):
        feeds = [(x - np.float32(mean)) / np.float32(std) if normalization else x for x in inputs]
        wanted = original.run(None, dict(zip((item.name for item in original.get_inputs()), feeds)))[0]
        yield np.concatenate(got, 1).reshape(wanted.shape), wanted


def as_input(picture):
    return [np.asarray(picture.convert("RGB")).transpose(2, 0, 1)[None]]


def detections(chip, model, pictures, folder):
    files = sorted(Path(pictures).glob("*.jpg"))
    samples = [as_input(Image.open(path).resize((320, 320), Image.BILINEAR)) for path in files]
    pairs = compare(chip, model, samples, folder, std=255, dataset=pictures, input_shape={"": [1, 3, 320, 320]})
    got, wanted = np.array([[output[0, 4:].max(0) > THRESHOLD for output in pair] for pair in pairs]).swapaxes(0, 1)
    print(
        f"{(got & wanted).sum()} of {wanted.sum()} anchors above {THRESHOLD} stay so; {(got & ~wanted).sum()} are new"
    )


def language(chip, model, folder):
    data = Path(model).with_suffix("")
    samples = [list(np.load(path).values()) for path in sorted((data / "test").iterdir())]
    pairs = compare(chip, model, samples, folder, dataset=data / "calibration")
    same = np.concatenate([(got.argmax(-1) == wanted.argmax(-1)).ravel() for got, wanted in pairs])
    print(f"{same.mean():.1%} of {len(same)} top classes are the same")


def lines(chip, model, folder):
    rng, words = random.Random(0), sorted(set(re.findall(r"\b[A-Za-z]{2,8}\b", " ".join(topics.values()))))

    def draw():
        paper, ink = (tuple(rng.randrange(low, low + 80) for _ in range(3)) for low in (176, 0))
        text = f"{rng.choice(words)} {rng.choice(words)} {rng.randrange(1000)}"
        picture = Image.new("RGB", (320, 48), paper)
        ImageDraw.Draw(picture).text((rng.randrange(10), 6), text, ink, ImageFont.load_default(rng.randrange(24, 31)))
        return picture

    def read(output):
        best = output[0].argmax(1)
        return [index for index, before in zip(best, [0, *best]) if index not in (0, before)]

    (pictures := folder / "lines").mkdir()
    for number in range(64):
        draw().save(pictures / f"{number}.png")
    options = {"mean": 127.5, "std": 127.5, "dataset": pictures, "input_shape": {"": [1, 3, 48, 320]}}
    pairs = list(compare(chip, model, [as_input(draw()) for _ in range(300)], folder, **options))
    texts, space = [(read(got), read(wanted)) for got, wanted in pairs], pairs[0][1].shape[-1] - 1
    same = np.mean([got == wanted for got, wanted in texts])
    unspaced = np.mean([[x for x in got if x != space] == [x for x in wanted if x != space] for got, wanted in texts])
    print(f"{same:.1%} of 300 lines are read the same; {unspaced:.1%} apart from spaces")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        task = {"detections": detections, "language": language, "lines": lines}[sys.argv[2]]
        task(sys.argv[1], *sys.argv[3:], Path(scratch))
