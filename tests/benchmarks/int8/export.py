# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy==2.4.6", "onnx==1.24.0", "timm==1.0.31", "torch==2.14.1", "transformers==5.23.0"]
# ///
"""Export trained models for the int8 benchmarks: uv run export.py FOLDER [NAME ...]

A classifier gets NAME.json with its mean and std. A language model gets NAME/calibration and NAME/test.
"""

import itertools
import json
import random
import re
import sys
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import timm
import torch
import transformers

CLASSIFIERS = {
    "efficientnet_b0": "efficientnet_b0.ra_in1k",
    "mobilenetv3_large": "mobilenetv3_large_100.ra_in1k",
    "mobilenetv3_small": "mobilenetv3_small_100.lamb_in1k",
    "resnet18": "resnet18.a1_in1k",
    "vit_tiny": "vit_tiny_patch16_224.augreg_in21k_ft_in1k",
}
TOKENS = 32


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def reviews():
    """Made-up sentences, many of them mixed, so that not every answer is sure."""
    subjects = ["The film", "This book", "The acting", "Our dinner", "The ending", "The new phone", "Her second album"]
    verdicts = ["is wonderful", "was dull", "is fine", "felt too long", "works", "is ordinary", "never surprises"]
    turns = ["", ", but I liked it", ", though it drags", " and costs a lot", ", as one expects", ", yet it has charm"]
    return [f"{subject} {verdict}{turn}." for subject, verdict, turn in itertools.product(subjects, verdicts, turns)]


def manual():
    """Paragraphs of Python's own manual."""
    paragraphs = (" ".join(text.split()) for topic in topics.values() for text in topic.split("\n\n"))
    return sorted({text for text in paragraphs if len(text) > 200 and re.match(r"[A-Z][a-z ]{12}", text)})


LANGUAGE = {
    "distilbert_sst2": (
        "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
        "SequenceClassification",
        reviews,
    ),
    "distilgpt2": ("distilbert/distilgpt2", "CausalLM", manual),
}


def export_classifier(name, folder):
    model = timm.create_model(CLASSIFIERS[name], pretrained=True).eval()
    names = {"input_names": ["input"], "output_names": ["output"]}
    torch.onnx.export(
        model, torch.zeros(1, 3, 224, 224), folder / f"{name}.onnx", **names, opset_version=17, dynamo=False
    )
    card = {key: [255 * value for value in model.pretrained_cfg[key]] for key in ("mean", "std")}
    (folder / f"{name}.json").write_text(json.dumps(card))


def export_language_model(name, folder):
    source, head, texts = LANGUAGE[name]
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(source, attn_implementation="eager").eval()
    model.config.use_cache = False
    for number, text in enumerate(random.Random(0).sample(texts(), 164)):
        tokens = tokenizer(text, max_length=TOKENS, padding="max_length", truncation=True, return_tensors="np")
        sample = {key: tokens[key] for key in ("input_ids", "attention_mask")}
        (part := folder / name / ("calibration" if number < 64 else "test")).mkdir(parents=True, exist_ok=True)
        np.savez(part / f"{number:03}.npz", **sample)
    inputs, names = tuple(map(torch.tensor, sample.values())), {"input_names": list(sample), "output_names": ["logits"]}
    torch.onnx.export(Logits(model).eval(), inputs, folder / f"{name}.onnx", **names, opset_version=17, dynamo=False)


if __name__ == "__main__":
    (place := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for wanted in sys.argv[2:] or [*CLASSIFIERS, *LANGUAGE]:
        (export_classifier if wanted in CLASSIFIERS else export_language_model)(wanted, place)
