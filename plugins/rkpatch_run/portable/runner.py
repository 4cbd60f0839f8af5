"""Run what rkpatch wrote with the tensors of the original model."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np


class RunError(Exception):
    """The files or the inputs cannot be used. The message says why."""


class Step:
    """Undoes one change to the model. A manifest stores it as the name of its class, with its fields."""

    path: Path  # of the model

    def run(self, tensors: dict[str, Any], inner: Callable[[dict[str, Any]], dict[str, Any]]) -> dict[str, Any]:
        """Turn the tensors into those of the changed model, call `inner`, and turn its results back."""
        raise NotImplementedError


def normalize(array: np.ndarray, facts: Mapping[str, Any]) -> np.ndarray:
    if not facts.get("std"):
        return array
    along = [-1 if axis == facts["channel_axis"] else 1 for axis in range(array.ndim)]
    mean, std = (np.array(facts[key], np.float32).reshape(along) for key in ("mean", "std"))
    return (array.astype(np.float32) - mean) / std


def onnx_runtime(path: Path) -> Any:
    import onnxruntime  # a board needs it only for a model with parts for the host

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL  # as it was verified
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


class Network:
    """One model file at one set of shapes. It takes and returns tensors as the ONNX model has them."""

    def __init__(self, manifest: Mapping[str, Any], number: int, runtime: Callable[[list[Any]], Sequence[Any]]) -> None:
        def at_these_shapes(facts: dict[str, Any]) -> dict[str, Any]:
            return {**facts, **{key[:-1]: facts[key][number] for key in ("shapes", "onnx_shapes") if key in facts}}

        self.manifest, self.runtime, self.batch = manifest, runtime, manifest.get("batch_size", 1)
        self.inputs, self.outputs = ([at_these_shapes(x) for x in manifest[side]] for side in ("inputs", "outputs"))

    def run(self, tensors: dict[str, Any]) -> dict[str, Any]:
        if self.batch == 1:
            return self._run_once(tensors)
        count = len(tensors[self.inputs[0]["name"]]) // self.inputs[0]["onnx_shape"][0]
        if not count or any(len(tensors[x["name"]]) != count * x["onnx_shape"][0] for x in self.inputs):
            raise RunError("Give every input the same number of samples, and at least one.")
        samples = {facts["name"]: np.split(tensors[facts["name"]], count) for facts in self.inputs}
        results = []
        for start in range(0, count, self.batch):
            chosen = [min(start + offset, count - 1) for offset in range(self.batch)]  # the last fills the batch
            results.append(self._run_once({k: np.concatenate([x[i] for i in chosen]) for k, x in samples.items()}))
        lengths = {facts["name"]: count * facts["onnx_shape"][0] for facts in self.outputs}
        return {name: np.concatenate([result[name] for result in results])[:rows] for name, rows in lengths.items()}

    def _run_once(self, tensors: dict[str, Any]) -> dict[str, Any]:
        results = self.runtime([self.as_passed(tensors[facts["name"]], facts) for facts in self.inputs])
        return {facts["name"]: self._as_in_onnx(array, facts) for facts, array in zip(self.outputs, results)}

    def as_passed(self, array: np.ndarray, facts: Mapping[str, Any]) -> np.ndarray:
        """In the type and the layout that the runtime takes."""
        if "layout" not in facts:  # an ONNX model
            array = array.reshape(1) if facts["onnx_shape"] == [1] else array
            return normalize(array, facts).astype(facts["onnx_dtype"], copy=False)
        if self.manifest["normalized_by"] == "the program":
            array = normalize(array, facts)
        elif facts["dtype"] == "uint8":
            pixels = array.astype(np.uint8, copy=False)
            array = pixels if np.array_equal(pixels, array) else array
        if array.dtype != np.uint8 or facts["dtype"] != "uint8":
            array = array.astype(np.float32 if "float" in facts["onnx_dtype"] else facts["onnx_dtype"], copy=False)
        if facts["layout"] == "NHWC" and facts.get("channel_axis") != array.ndim - 1:
            batch, height, width, channels = facts["shape"]
            array = array.reshape(batch, channels, height, width).transpose(0, 2, 3, 1)
        elif facts["layout"] == "NCHW" and facts.get("channel_axis") == 3:
            array = array.transpose(0, 3, 1, 2)
        return np.ascontiguousarray(array).reshape(facts["shape"])

    def _as_in_onnx(self, array: Any, facts: Mapping[str, Any]) -> Any:
        """A runtime for Python gives outputs in the compiled graph's order, and mostly as float32."""
        if "layout" not in facts:
            return array
        if facts.get("transposed"):  # a state, which comes as its input takes it
            array = array.reshape(facts["shape"]).transpose(0, 3, 1, 2)
        if array.dtype.kind == "f" and "float" not in facts["onnx_dtype"]:
            array = array.round()
        shape = facts["onnx_shape"] if self.batch == 1 else [-1, *facts["onnx_shape"][1:]]
        return array.reshape(shape).astype(facts["onnx_dtype"], copy=False)


class Plan:
    """The way from the original's inputs, at one set of shapes, to its outputs."""

    def __init__(self, facts: Mapping[str, Any], network: Network, path: Path) -> None:
        self.inputs, self.outputs, self.constants = facts["inputs"], facts["outputs"], facts["constants"]
        self.states = facts.get("states", {})
        self.network, self.steps = network, [self._step(dict(fields), path) for fields in facts["steps"]]

    def _step(self, fields: dict[str, Any], path: Path) -> Step:
        name, kinds = fields.pop("step"), {kind.__name__: kind for kind in Step.__subclasses__()}
        if name not in kinds:
            raise RunError(f"{path} needs the step {name}. Install the plugin or the newer rkpatch that wrote it.")
        step = kinds[name](**fields)
        step.path = path
        return step

    def checked(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs as arrays, with the batch axis if it was left out."""
        names = [facts["name"] for facts in self.inputs]
        for name in (name for name in feeds if name not in names):
            if name not in self.constants:
                raise RunError(f"The model has no input {name!r}. Its inputs are {names}.")
            if not self._is_frozen_to(np.asarray(feeds[name]), self.constants[name]):
                raise RunError(f"The input {name!r} was made a constant. Leave it out, or patch the model again.")
        return {x["name"]: self._array(feeds, x) for x in self.inputs if x["name"] in feeds or not x.get("unused")}

    def _is_frozen_to(self, array: np.ndarray, value: Any) -> bool:
        return value is not None and np.size(value) in (1, array.size) and np.allclose(array.ravel(), np.ravel(value))

    def _array(self, feeds: Mapping[str, Any], facts: Mapping[str, Any]) -> np.ndarray:
        name, shape = facts["name"], facts["shape"]
        if name not in feeds and "start_shape" in facts:
            return np.zeros(facts["start_shape"], facts["dtype"])
        if name not in feeds:
            raise RunError(f"The input {name!r} is missing. It is {facts['dtype']}, of the shape {shape}.")
        try:
            array = np.asarray(feeds[name])
        except ValueError as error:
            raise RunError(f"The input {name!r} is no array: {error}") from None
        if array.dtype.kind in "OSUc" and facts["dtype"] != "object":
            raise RunError(f"The input {name!r} takes numbers, not {array.dtype}.")
        if shape is not None:
            array = array[None] if array.ndim == len(shape) - 1 else array
            if array.ndim != len(shape) or any(size not in (None, has) for size, has in zip(shape, array.shape)):
                raise RunError(f"The input {name!r} takes the shape {shape}, not {list(np.shape(feeds[name]))}.")
        if array.dtype.kind == "f" and min(facts.get("std") or [0]) >= 32 and (array % 1).any() and array.max() < 8:
            raise RunError(f"The input {name!r} looks normalised already. Pass raw pixels, from 0 to 255.")
        if "only" in facts and array.tolist() != facts["only"]:
            raise RunError(f"One of the models is for {name!r} = {facts['only']}.")
        if "float" in facts["dtype"] or facts["dtype"] == "object":
            return array
        if not np.array_equal(array.astype(facts["dtype"]), array):
            raise RunError(f"The input {name!r} is {facts['dtype']}, and these values do not fit that type.")
        return array.astype(facts["dtype"])

    def run(self, tensors: dict[str, Any]) -> dict[str, Any]:
        run: Callable[[dict[str, Any]], dict[str, Any]] = self.network.run
        for step in reversed(self.steps):
            run = functools.partial(step.run, inner=run)
        results = run(tensors)
        return {facts["name"]: results[facts["name"]] for facts in self.outputs}


class Runner:
    """A plan for each set of shapes. A subclass says how a file is read and run."""

    def __init__(self, path: str | Path) -> None:
        path, self.plans = Path(path), []
        self.states: dict[str, Any] = {}  # by the input that each feeds
        index = path.with_name(path.name + ".shapes.json")
        names = json.loads(index.read_bytes())["files"] if index.exists() else [path.name]
        self.files, self.runtimes = [path.with_name(name) for name in names], []
        for file in self.files:
            manifest, runtime = self.open(file)
            self.runtimes.append(runtime)
            self.plans += [Plan(x, Network(manifest, n, runtime), file) for n, x in enumerate(manifest["plans"])]
            self.files += [file.with_name(file.stem + x["beside"]) for x in manifest["plans"] if "beside" in x]

    @property
    def inputs(self) -> list[dict[str, Any]]:
        """The name, the type and the shape of each of the original's inputs."""
        return list(self.plans[0].inputs)

    def open(self, file: Path) -> tuple[Mapping[str, Any], Any]:
        """The file's manifest, and a runtime: a function from arrays to arrays, with a `close`."""
        raise NotImplementedError

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The original's outputs by name, for its inputs by name. A state that is left out is the last run's."""
        plan, tensors = self.choose({**self.states, **feeds})
        outputs = plan.run(tensors)
        self.states.update({x: outputs[y].copy("K") for y, x in plan.states.items() if outputs[y].size})
        return outputs

    def reset(self) -> None:
        """Start a new sequence: states are zero again, and caches empty."""
        self.states = {}

    def choose(self, feeds: Mapping[str, Any]) -> tuple[Plan, dict[str, Any]]:
        """The plan that takes these inputs, and has the fewest open sizes."""
        refusals = []
        for plan in sorted(self.plans, key=lambda plan: sum((x["shape"] or []).count(None) for x in plan.inputs)):
            try:
                return plan, plan.checked(feeds)
            except RunError as error:
                refusals.append(str(error))
        raise RunError(" ".join(dict.fromkeys(refusals)))

    def close(self) -> None:
        for runtime in self.runtimes:
            runtime.close()

    def __enter__(self) -> Any:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
