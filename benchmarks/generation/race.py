"""Check each engine's logits, then alternate them, and measure tenfuse's memory over a long run."""

from __future__ import annotations

import argparse
import json
import statistics
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks.generation import files, reference
from benchmarks.generation.engines import THREADS, ColdStart, GenAi, LlamaCpp, Tenfuse
from benchmarks.race import Rules, speedup, take_turns
from benchmarks.tables import markdown, processor
from benchmarks.worker import Worker
from tenfuse.report.limits import Floor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PACKAGES = {"tenfuse": "tenfuse", "genai": "onnxruntime-genai", "llama.cpp": "llama-cpp-python"}
_LATER_TOKENS, _COMPARED, _MARKS = 48, 8, 5
# llama.cpp's weights are rounded in another way, so its logits are only alike.
_MOST_DISTANCE = {"tenfuse": 0.2, "genai": 0.2, "llama.cpp": 0.8}


class Subject:
    """A model, with its files."""

    def __init__(self, name: str) -> None:
        self.name, self.folder = name, files.onnx_folder(name)
        self.config = json.loads((self.folder / "genai_config.json").read_text())["model"]
        decoder = self.config["decoder"]
        sizes = (decoder[x] for x in ("num_hidden_layers", "num_key_value_heads", "head_size"))
        self.row_bytes = 2 * 4 * int(np.prod(list(sizes)))

    def tokens(self, count: int) -> np.ndarray:
        """None of them is special, since those have the first numbers or the last."""
        width = self.config["vocab_size"]
        return np.random.default_rng(0).integers(width // 100, width // 2, count)

    def recipe(self, engine: str, prompt: int, count: int) -> tuple:
        """The engine's class and its arguments."""
        if engine == "llama.cpp":
            return LlamaCpp, files.gguf_path(self.name), self.tokens(count), prompt
        return GenAi if engine == "genai" else Tenfuse, self.folder, self.tokens(count), prompt

    def worker(self, engine: str, prompt: int, count: int) -> Worker:
        return Worker(*self.recipe(engine, prompt, count))

    def exact(self, prompt: int) -> np.ndarray:
        def compute(path: Path) -> None:
            print(f"running a prompt of {prompt} in float64", file=sys.stderr)
            file, tokens = self.folder / "model.onnx", self.tokens(prompt + _LATER_TOKENS)
            np.save(path, reference.float64_logits(file, tokens, prompt, _COMPARED))

        return np.load(files.made(self.name, f"float64-{prompt}.npy", compute))

    @cached_property
    def matrix_bytes(self) -> int:
        return reference.matrix_bytes(self.folder / "model.onnx")


def distance(logits: np.ndarray, exact: np.ndarray) -> float:
    """The root mean square of the errors, over the spread of the exact logits."""
    return float(np.sqrt(np.mean((logits - exact) ** 2) / exact.var(axis=1).mean()))


def race(subject: Subject, engines: Sequence[str], prompt: int, rounds: int) -> dict:
    exact, entries, limits = subject.exact(prompt), {}, []
    needed = subject.matrix_bytes + subject.row_bytes * (prompt + _LATER_TOKENS // 2)
    with ExitStack() as stack:
        workers = {
            x: stack.enter_context(subject.worker(x, prompt, prompt + _LATER_TOKENS))
            for x in engines
        }
        for name, worker in workers.items():
            logits = worker.call("first_logits", _COMPARED)
            entries[name] = {"distance": distance(logits, exact), "seconds": []}
        floor = stack.enter_context(Worker(Floor, needed, 0, 0, THREADS))
        lanes = [(workers[name], entry["seconds"]) for name, entry in entries.items()]
        take_turns([*lanes, (floor, limits)], Rules(rounds=rounds))
        for name, worker in workers.items():
            entries[name]["peak_bytes"] = worker.call("peak_bytes")
    return {"prompt": prompt, "token_bytes": needed, "limit_seconds": limits, "engines": entries}


def speed_table(races: Sequence[dict]) -> str:
    rows = []
    for each in races:
        prompt, limits = f"{each['prompt']:,}", each["limit_seconds"]
        times = {x: list(zip(*y["seconds"], strict=True)) for x, y in each["engines"].items()}
        for name, entry in each["engines"].items():
            rates = (f"{1 / statistics.median(x):,.0f}" for x in times[name])
            rest = f"{entry['peak_bytes'] / 2**20:.0f}", f"{entry['distance']:.4f}"
            rows.append([name, prompt, *rates, f"{speedup(times[name][1], limits):.0%}", *rest])
        seconds, size = statistics.median(limits), each["token_bytes"]
        limit = f"reading {size / 1e6:.0f} MB at {size / seconds / 1e9:.1f} GB/s"
        rows.append([limit, prompt, "", f"{1 / seconds:,.0f}", "", "", ""])
        if (ours := times.pop("tenfuse", None)) and times:
            leads = (min(speedup(ours[n], x[n]) for x in times.values()) for n in (0, 1))
            title = "**tenfuse over the faster peer**"
            rows.append([title, prompt, *map("{:.2f}".format, leads), "", "", ""])
    header = ["Engine", "Prompt", "Its tokens/s", "Later tokens/s", "Of bandwidth"]
    header += ["Peak MiB", "Distance"]
    note = "The distance is the logits' error against a float64 run of the file, over their spread."
    return f"{markdown(header, rows)}\n\n{note}"


def start_table(subject: Subject, engines: Sequence[str], prompt: int, rounds: int) -> str:
    seconds: dict[str, list[float]] = {engine: [] for engine in engines}
    for engine in list(engines) * rounds:
        with Worker(ColdStart, *subject.recipe(engine, prompt, prompt + 1)) as worker:
            seconds[engine].append(worker.call("seconds"))
    rows = [[engine, f"{statistics.median(times):.2f}"] for engine, times in seconds.items()]
    return markdown(["Engine", f"Seconds to the logits of {prompt:,} tokens"], rows)


def memory_table(subject: Subject, prompt: int, count: int, context: int) -> str:
    context = min(context, subject.config["context_length"])
    with subject.worker("tenfuse", prompt, context) as worker:
        marks = worker.call("resident", count, _MARKS)
    rows = [
        [f"{done:,}", *(f"{x / 2**20:.1f}" for x in (size, state, size - state))]
        for done, most, size in marks
        for state in [most * subject.row_bytes]
    ]
    table = markdown(["Tokens", "Resident", "State at its largest", "The rest"], rows)
    return f"tenfuse's memory in MiB, going back to the prompt at {context:,} tokens.\n\n{table}"


def main(description: str, words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.generation",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("part", nargs="?", choices=("prepare", "speed", "start", "memory"))
    add("--model", default=MODEL, help="a Llama-style model on Hugging Face, or its folder")
    add("-e", "--engines", nargs="+", choices=PACKAGES, default=list(PACKAGES))
    add("--prompts", nargs="+", type=int, default=[128, 1024])
    add("--rounds", type=int, default=7)
    add("--tokens", type=int, default=10_000, help="how many the memory is measured over")
    add("--context", type=int, default=2048, help="the most tokens in the state meanwhile")
    add("--json", type=Path, metavar="FILE", help="also write the speed figures here")
    given = parser.parse_args(words)
    subject, wrong = Subject(given.model), []
    if given.part == "prepare":
        list(map(subject.exact, given.prompts))
    for engine in given.engines:  # Peak memory is that of a process which finds its cache warm.
        subject.worker(engine, 1, 2).close()
    if given.part in (None, "speed"):
        races = [race(subject, given.engines, prompt, given.rounds) for prompt in given.prompts]
        versions = ", ".join(f"{PACKAGES[x]} {version(PACKAGES[x])}" for x in given.engines)
        print(f"{given.model} on {processor()}, {THREADS} threads.", end=" ")
        print(f"{given.rounds} rounds with {versions}.\n\n{speed_table(races)}\n")
        if given.json:
            given.json.write_text(json.dumps(races, indent=2) + "\n")
        entries = (pair for each in races for pair in each["engines"].items())
        wrong = sorted({x for x, y in entries if not y["distance"] <= _MOST_DISTANCE[x]})
    if given.part == "start":
        print(start_table(subject, given.engines, given.prompts[0], given.rounds))
    if given.part in (None, "memory"):
        print(memory_table(subject, given.prompts[0], given.tokens, given.context))
    for engine in wrong:
        print(f"The logits of {engine} are not the model's.")
    return 1 if wrong else 0
