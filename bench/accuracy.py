#!/usr/bin/env python3
"""Predict published training runs with a simulated backend, fit its constants, and print the error.

TABLE has tab-separated columns: device, devices, label, model, layers, hidden, heads, ffn, vocab,
length, global_batch, mode, samples_per_sec and source. Each prediction is a real --compile_only.
A row is scored with constants that were fitted without any row of its shape, layers by width.
Run it with a Python that has numpy, such as build/venv/bin/python.
"""

import argparse
import csv
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Settings = tuple[tuple[str, float | int | bool], ...]  # dotted keys, and their values


@dataclass(frozen=True)
class Constant:
    """A figure of the descriptions of `devices`, which share its value. `start` is a guess made
    without the table: a constant that no row bears on stays there."""

    key: str
    start: float
    low: float
    high: float
    devices: tuple[str, ...]


@dataclass(frozen=True)
class Family:
    devices: tuple[str, ...]
    constants: tuple[Constant, ...]


GAUDIS = ("gaudi1", "gaudi2", "gaudi3")
WAFERS = ("cs1", "cs2", "cs3")
FAMILIES = {
    "hpu": Family(
        GAUDIS,
        (
            Constant("tpc_efficiency", 0.35, 0.05, 1, GAUDIS[:2]),
            Constant("tpc_efficiency", 0.35, 0.05, 1, GAUDIS[2:]),
        ),
    ),
    "wse": Family(
        WAFERS,
        (
            Constant("product_efficiency", 0.5, 0.1, 1, WAFERS),
            Constant("element_cycles", 10, 1, 1000, WAFERS),
            Constant("launch_us", 50, 1, 1000, WAFERS),
            Constant("server_gb_per_sec", 200, 10, 5000, WAFERS),
        ),
    ),
}

PULL = 0.02  # toward the start: a factor of e there costs as much as an error of 2% in one row
PROBE = 0.05  # the step of a finite difference, in logarithms; modelled time has small jumps
MOST_STEPS = 8
WORTHWHILE = 0.99  # a step that leaves more of the cost than this is the last


@dataclass(frozen=True)
class Row:
    device: str
    devices: int
    label: str
    shape: tuple[int, int]
    about: str
    mode: str
    params: str
    published: float
    scored: bool


def params_of(line: dict[str, str], backend: str) -> dict[str, Any]:
    devices, batch, length = (int(line[key]) for key in ("devices", "global_batch", "length"))
    modes = line["mode"].split(",")
    model = {
        "name": line["model"].replace("bert_", "bert/"),
        "num_hidden_layers": int(line["layers"]),
        "hidden_size": int(line["hidden"]),
        "num_heads": int(line["heads"]),
        "filter_size": int(line["ffn"]),
        "vocab_size": int(line["vocab"]),
        "max_position_embeddings": max(length, 512),
        "mixed_precision": True,
    }
    if line["label"].startswith(("GPT-3", "GPT-J")):  # the others drop a tenth, as our defaults do
        model["dropout_rate"] = 0
    data = {
        "data_processor": "SyntheticDataProcessor",
        "batch_size": batch,
        "max_sequence_length": length,
    }
    run: dict[str, Any] = {"backend": backend}
    own: dict[str, Any] = {"device": line["device"], "compile_dir_mib": 0}
    if backend == "hpu":
        data["micro_batch_size"] = -(-batch // devices)
        run |= {"num_replicas": devices, "recompute": "recompute" in modes}
        if "sharded" in modes:
            run["shard_optimizer"] = True
            own["shard"] = "gradients"
    else:
        own |= {"num_csx": devices, "execution_strategy": line["mode"]}
    optimizer = {"optimizer_type": "AdamW", "learning_rate": 0.0001, "max_gradient_norm": 1}
    sections = {"model": model, "optimizer": optimizer, "train_input": data, "runconfig": run}
    return sections | {backend: own}


def read_rows(table: Path, backend: str) -> list[Row]:
    with table.open(newline="") as file:
        lines = list(csv.DictReader(file, delimiter="\t"))
    return [
        Row(
            line["device"],
            int(line["devices"]),
            line["label"],
            (int(line["layers"]), int(line["hidden"])),
            f"{line['model']}, {line['global_batch']} x {line['length']}",
            line["mode"],
            json.dumps(params_of(line, backend)),
            float(line["samples_per_sec"]),
            "2022 software" not in line["source"],
        )
        for line in lines
        if line["device"] in FAMILIES[backend].devices
    ]


@cache
def compile_report(trainhost: str, params: str, settings: Settings) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "params.yaml")
        file.write_text(params)
        command = [trainhost, "--params", str(file), "-o", folder, "--compile_only"]
        command += [f"--set={key}={json.dumps(value)}" for key, value in settings]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode != 0:
            sys.exit(f"{done.stderr}in {params}")
        report: dict[str, Any] = json.loads(Path(folder, "compile_report.json").read_text())
    return report


def rate_of(report: dict[str, Any]) -> float:
    """0 for a job that does not fit."""
    return float(report["modelled"]["samples_per_sec"]) if report["fits"] else 0


class Simulator:
    """A backend, as a function of the logarithms of its constants."""

    def __init__(self, trainhost: str, backend: str, constants: Sequence[Constant]) -> None:
        self.trainhost, self.backend, self.constants = trainhost, backend, constants
        self.start, self.low, self.high = (
            np.log([getattr(constant, name) for constant in constants])
            for name in ("start", "low", "high")
        )
        self.choices: dict[Row, Settings] = {}

    def reports(self, rows: Sequence[Row], at: Array, pinned: bool) -> list[dict[str, Any]]:
        def report(row: Row) -> dict[str, Any]:
            figures = tuple(
                (f"{self.backend}.{constant.key}", float(f"{math.exp(value):.4g}"))
                for constant, value in zip(self.constants, at, strict=True)
                if row.device in constant.devices
            )
            choice = self.choices[row] if pinned else ()
            return compile_report(self.trainhost, row.params, figures + choice)

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(report, rows))

    def rates(self, rows: Sequence[Row], at: Array) -> list[float]:
        return [rate_of(report) for report in self.reports(rows, at, pinned=False)]

    def pin(self, rows: Sequence[Row], at: Array) -> None:
        """Keeps the compiler's choices for `errors`, which then needs one candidate a row."""
        for row, report in zip(rows, self.reports(rows, at, pinned=False), strict=True):
            self.choices[row] = (
                ("train_input.micro_batch_size", report["micro_batch_size"]),
                ("runconfig.recompute", report["recompute"]),
            )

    def errors(self, rows: Sequence[Row], at: Array) -> Array:
        """In logarithms. A row that does not fit says nothing of the constants."""
        pairs = zip(rows, map(rate_of, self.reports(rows, at, pinned=True)), strict=True)
        return np.array([math.log(rate / row.published) if rate else 0 for row, rate in pairs])

    def slopes(self, rows: Sequence[Row], at: Array) -> Array:
        here, columns = self.errors(rows, at), []
        for number, unit in enumerate(np.eye(len(at))):
            probe = PROBE if at[number] + PROBE <= self.high[number] else -PROBE
            columns.append((self.errors(rows, at + probe * unit) - here) / probe)
        return np.array(columns).T

    def residuals(self, rows: Sequence[Row], at: Array) -> Array:
        return np.concatenate([self.errors(rows, at), PULL * (at - self.start)])

    def step(self, rows: Sequence[Row], at: Array, slopes: Array) -> tuple[Array, bool]:
        """One of Gauss and Newton's, within the bounds. Also says whether to take another."""
        residuals = self.residuals(rows, at)
        matrix = np.vstack([slopes, PULL * np.eye(len(at))])
        downhill = -matrix.T @ residuals
        free = ~(((at <= self.low) & (downhill < 0)) | ((at >= self.high) & (downhill > 0)))
        move = np.linalg.lstsq(matrix * free, -residuals, rcond=None)[0]
        move /= max(1, np.abs(move).max())
        for share in (1, 1 / 2, 1 / 4):
            there = np.clip(at + share * move, self.low, self.high)
            left = np.sum(self.residuals(rows, there) ** 2) / max(np.sum(residuals**2), 1e-12)
            if left < 1:
                return there, bool(left < WORTHWHILE)
        return at, False

    def fit(self, rows: Sequence[Row]) -> Array:
        at = self.start
        for _ in range(MOST_STEPS):
            self.pin(rows, at)
            at, goes_on = self.step(rows, at, self.slopes(rows, at))
            if not goes_on:
                break
        return at

    def refit(self, rows: Sequence[Row], at: Array) -> Array:
        """From a fit to more rows. It keeps the slopes there, and mends them as Broyden does."""
        slopes = self.slopes(rows, at)
        unseen = np.abs(slopes).max(axis=0) < 1e-9  # only the rows left out moved these
        at = np.where(unseen, self.start, at)
        for _ in range(MOST_STEPS):
            there, goes_on = self.step(rows, at, slopes)
            if not goes_on:
                return there
            move, change = there - at, self.errors(rows, there) - self.errors(rows, at)
            slopes = slopes + np.outer(change - slopes @ move, move) / (move @ move)
            at = there
        return at


def cross_validate(simulator: Simulator, rows: Sequence[Row], best: Array) -> dict[Row, float]:
    rates: dict[Row, float] = {}
    for shape in sorted({row.shape for row in rows}):
        others = [row for row in rows if row.scored and row.shape != shape]
        left_out = [row for row in rows if row.shape == shape]
        at = simulator.refit(others, best) if others else simulator.start
        rates |= zip(left_out, simulator.rates(left_out, at), strict=True)
    return rates


def print_rows(rows: Sequence[Row], columns: dict[str, dict[Row, float]]) -> None:
    print("| Device | Model | Task, batch x length | Mode | Published |", end="")
    print("".join(f" {title} | Error |" for title in columns))
    print("|---" * (5 + 2 * len(columns)) + "|")
    for row in rows:
        cells = [f"{row.device} x{row.devices}", row.label, row.about, row.mode]
        cells.append(f"{row.published:,.1f}" + ("" if row.scored else " (2022; not scored)"))
        for rates in columns.values():
            rate = rates[row]
            cells += [
                f"{rate:,.1f}" if rate else "does not fit",
                f"{rate / row.published - 1:+.1%}",
            ]
        print("| " + " | ".join(cells) + " |")


def print_scores(title: str, rows: Sequence[Row], rates: dict[Row, float], by_mode: bool) -> None:
    groups: dict[str, list[float]] = {}
    for row in rows:
        name = f"{title}, {row.mode}" if by_mode else title
        groups.setdefault(name, []).append(abs(rates[row] / row.published - 1))
    for name, errors in groups.items():
        mean = statistics.mean(errors)
        print(f"{name}: mean error {mean:.1%}, worst {max(errors):.1%}, over {len(errors)} rows")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backend", choices=FAMILIES)
    parser.add_argument("table", type=Path, metavar="TABLE")
    parser.add_argument("--trainhost", default="build/release/install/bin/trainhost")
    parser.add_argument("--shipped", action="store_true", help="fit nothing; use the descriptions")
    parser.add_argument("--fit_only", action="store_true", help="leave no shape out")
    args = parser.parse_args()
    rows = read_rows(args.table, args.backend)
    scored = [row for row in rows if row.scored]
    if not scored:
        sys.exit(f"{args.table} has no row to score for {args.backend}")

    constants = () if args.shipped else FAMILIES[args.backend].constants
    simulator = Simulator(args.trainhost, args.backend, constants)
    best = simulator.fit(scored) if constants else simulator.start
    title = "Fitted to all" if constants else "As shipped"
    columns = {title: dict(zip(rows, simulator.rates(rows, best), strict=True))}
    if constants and not args.fit_only:
        simulator.pin(scored, best)
        columns["Shape left out"] = cross_validate(simulator, rows, best)

    print_rows(rows, columns)
    print()
    for constant, value in zip(constants, np.exp(best), strict=True):
        bound = " (at a bound)" if np.isclose(value, [constant.low, constant.high]).any() else ""
        print(f"{constant.key}: {value:.4g}{bound}, for {', '.join(constant.devices)}")
    for title, rates in columns.items():
        print_scores(title, scored, rates, by_mode=args.backend == "wse")
    print(f"{compile_report.cache_info().misses} compiles")


if __name__ == "__main__":
    main()
