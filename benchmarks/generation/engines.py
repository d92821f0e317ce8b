"""Each engine as an object that lives in a `Worker`, and imports only what that engine needs."""

from __future__ import annotations

import ctypes
import json
import os
import re
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

THREADS = 2


class Generator(ABC):
    """`tokens` are a prompt of that length, and then those that are given one at a time."""

    def __init__(self, tokens: np.ndarray, prompt: int) -> None:
        self.tokens, self.prompt = tokens, prompt

    @abstractmethod
    def restart(self) -> None: ...

    @abstractmethod
    def logits(self, start: int, stop: int) -> np.ndarray:
        """After the last of these tokens."""

    def burst(self, _: float) -> tuple[float, float]:
        """The seconds for each token of the prompt, and for each one after it."""
        start = time.perf_counter()
        self.restart()
        self.logits(0, self.prompt)
        middle, later = time.perf_counter(), range(self.prompt, len(self.tokens))
        for position in later:
            self.logits(position, position + 1)
        return (middle - start) / self.prompt, (time.perf_counter() - middle) / len(later)

    def first_logits(self, count: int) -> np.ndarray:
        self.restart()
        ends = range(self.prompt, self.prompt + count)
        return np.array([self.logits(x - 1 if x > ends[0] else 0, x).copy() for x in ends])

    def peak_bytes(self) -> int:
        return _status_bytes("VmHWM")


class Tenfuse(Generator):
    def __init__(self, folder: Path, tokens: np.ndarray, prompt: int) -> None:
        import tenfuse

        super().__init__(tokens.astype(np.int64), prompt)
        state = {"past_key_values.*": "present.*"}
        self.model = tenfuse.compile(folder / "model.onnx", state=state, threads=THREADS)
        self.positioned = any(port.name == "position_ids" for port in self.model.inputs)
        self.mask = np.ones((1, len(tokens)), np.int64)

    def restart(self) -> None:
        self.stream = self.model.start()

    def logits(self, start: int, stop: int) -> np.ndarray:
        feeds = {"input_ids": self.tokens[None, start:stop], "attention_mask": self.mask[:, :stop]}
        if self.positioned:
            feeds["position_ids"] = np.arange(start, stop)[None]
        return self.stream.run(feeds)["logits"][0, -1]

    def resident(self, count: int, marks: int) -> list[tuple[int, int, int]]:
        """Now and then over that many tokens: how many, the most rows yet, and the resident bytes.

        Where the tokens end, the stream goes back to its prompt.
        """
        self.restart()
        self.logits(0, position := self.prompt)
        found, most = [], position
        for done in range(1, count + 1):
            if position == len(self.tokens):
                self.stream.truncate(position := self.prompt)
            self.logits(position, position := position + 1)
            most = max(most, position)
            if done == 1 or done % (count // marks) == 0:
                found.append((done, most, _status_bytes("VmRSS")))
        return found


class GenAi(Generator):
    def __init__(self, folder: Path, tokens: np.ndarray, prompt: int) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime_genai as genai

        super().__init__(tokens.astype(np.int32), prompt)
        config, threads = genai.Config(str(folder)), {"intra_op_num_threads": THREADS}
        config.overlay(json.dumps({"model": {"decoder": {"session_options": threads}}}))
        model = genai.Model(config)
        settings = genai.GeneratorParams(model)
        settings.set_search_options(max_length=len(tokens) + 1)
        self.generator = genai.Generator(model, settings)

    def restart(self) -> None:
        self.generator.rewind_to(0)

    def logits(self, start: int, stop: int) -> np.ndarray:
        self.generator.append_tokens(self.tokens[start:stop])
        return self.generator.get_logits()[0, -1]


class LlamaCpp(Generator):
    def __init__(self, path: Path, tokens: np.ndarray, prompt: int) -> None:
        import llama_cpp as llama

        super().__init__(tokens.astype(np.int32), prompt)
        self.llama, self._silence = llama, llama.llama_log_callback(lambda *_: None)
        llama.llama_log_set(self._silence, None)
        llama.llama_backend_init()
        model = llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
        if not model:
            raise RuntimeError(f"llama.cpp cannot load {path}")
        settings = llama.llama_context_default_params()
        settings.n_ctx = settings.n_batch = len(tokens)
        settings.n_threads = settings.n_threads_batch = THREADS
        self.context = llama.llama_init_from_model(model, settings)
        self.width = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

    def restart(self) -> None:
        self.llama.llama_memory_clear(self.llama.llama_get_memory(self.context), False)

    def logits(self, start: int, stop: int) -> np.ndarray:
        llama, first = (
            self.llama,
            self.tokens[start:].ctypes.data_as(ctypes.POINTER(ctypes.c_int32)),
        )
        if status := llama.llama_decode(
            self.context, llama.llama_batch_get_one(first, stop - start)
        ):
            raise RuntimeError(f"llama_decode failed with status {status}")
        return np.ctypeslib.as_array(llama.llama_get_logits_ith(self.context, -1), (self.width,))


class ColdStart:
    """From the import of an engine to the logits of its prompt, with an empty cache."""

    def __init__(self, engine: Callable[..., Generator], *arguments: object) -> None:
        self._make = partial(engine, *arguments)

    def seconds(self) -> float:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["TENFUSE_CACHE"] = cache
            start = time.perf_counter()
            self._make().first_logits(1)
            return time.perf_counter() - start


def _status_bytes(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s+(\d+) kB", Path("/proc/self/status").read_text())[0])
