#!/usr/bin/env python3
"""Time all-MiniLM-L6-v2 on XQuAD, from start to end and in fp32.

`finetune` trains on question and passage pairs, beside sentence-transformers' trainer. Before and
after, the questions of held-out articles search all of XQuAD's passages.

`predict` embeds questions and sentences, beside ONNX Runtime. sentence-transformers' own ONNX
backend needs an older transformers, so the peer is onnxruntime itself, with that library's
tokenizing, length-sorted batches and pooling. It is spared the import of torch.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

ROOT = Path(__file__).resolve().parents[1]
EXAMPLE = ROOT / "examples" / "embeddings.yaml"
PARAMS = yaml.safe_load(EXAMPLE.read_text())
MODEL = PARAMS["model"]["pretrained"]
BATCH = PARAMS["train_input"]["batch_size"]
MAX_LENGTH = 256
HELD_OUT_ARTICLES = 12

Article = dict[str, Any]


def read_rows(path: str) -> list[dict[str, str]]:
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_rows(path: Path, rows: list[dict[str, str]]) -> None:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def pairs_of(articles: list[Article]) -> list[dict[str, str]]:
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    return [
        {"anchor": q["question"], "positive": p["context"]} for p in paragraphs for q in p["qas"]
    ]


def write_data(xquad: Path, folder: Path, trained: int, texts: int) -> None:
    articles = json.loads((xquad / "xquad.en.json" if xquad.is_dir() else xquad).read_text())[
        "data"
    ]
    write_rows(folder / "pairs.jsonl", pairs_of(articles[:-HELD_OUT_ARTICLES][:trained]))
    write_rows(folder / "held-out.jsonl", pairs_of(articles[-HELD_OUT_ARTICLES:]))
    passages = list(dict.fromkeys(row["positive"] for row in pairs_of(articles)))
    write_rows(folder / "corpus.jsonl", [{"text": text} for text in passages])
    pool = [row["anchor"] for row in pairs_of(articles)]
    pool += [sentence for text in passages for sentence in re.split(r"(?<=\.) ", text)]
    lines = (" ".join(text.split()) for text in random.Random(0).choices(pool, k=texts))
    (folder / "texts.txt").write_text("".join(f"{n}. {line}\n" for n, line in enumerate(lines)))


def run_sentence_transformers() -> None:
    import datasets
    import sentence_transformers as st
    from sentence_transformers.sentence_transformer import evaluation, losses

    model = st.SentenceTransformer(MODEL.removeprefix("hf://"), device="cpu")
    relevant: dict[str, set[str]] = {}
    for row in read_rows("held-out.jsonl"):
        relevant.setdefault(row["anchor"], set()).add(row["positive"])
    corpus = {row["text"]: row["text"] for row in read_rows("corpus.jsonl")}
    evaluator = evaluation.InformationRetrievalEvaluator({q: q for q in relevant}, corpus, relevant)
    rows = read_rows("pairs.jsonl")
    arguments = st.SentenceTransformerTrainingArguments(
        "peer",
        max_steps=len(rows) // BATCH,
        per_device_train_batch_size=BATCH,
        learning_rate=float(PARAMS["optimizer"]["learning_rate"]),
        warmup_steps=PARAMS["optimizer"]["warmup"],
        batch_sampler="no_duplicates",
        use_cpu=True,
    )
    trainer = st.SentenceTransformerTrainer(
        model,
        arguments,
        datasets.Dataset.from_list(rows),
        loss=losses.MultipleNegativesRankingLoss(model),
    )
    before = evaluator(model)["cosine_ndcg@10"]
    trainer.train()
    print(f"\nndcg@10={before} ndcg@10={evaluator(model)['cosine_ndcg@10']}")


def run_onnx_runtime() -> None:
    import numpy as np
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL.removeprefix("hf://"), "tokenizer.json"))
    tokenizer.enable_truncation(MAX_LENGTH)
    tokenizer.enable_padding()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = onnxruntime.InferenceSession(file, options)
    texts = Path("texts.txt").read_text().splitlines()
    order, parts = np.argsort([-len(text) for text in texts]), []
    for first in range(0, len(texts), BATCH):
        encoded = tokenizer.encode_batch([texts[i] for i in order[first : first + BATCH]])
        ids = np.array([each.ids for each in encoded])
        mask = np.array([each.attention_mask for each in encoded])
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        sums = np.einsum("bth,bt->bh", session.run(None, inputs)[0], mask.astype(np.float32))
        parts.append(sums / np.linalg.norm(sums, axis=1, keepdims=True))
    np.save("peer.npy", np.concatenate(parts)[np.argsort(order)])


def measure(name: str, command: list[Any], folder: Path) -> None:
    started = time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, cwd=folder)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        output.seek(0)
        said = output.read()
    if status:
        sys.exit(said)
    scores = [float(score) for score in re.findall(r"ndcg@10=([\d.]*\d)", said)]
    result = f"  nDCG@10 {scores[0]:.4f} before, {scores[-1]:.4f} after" if scores else ""
    print(f"{name:22}{seconds:7.1f} s {usage.ru_maxrss / 1024:7.0f} MiB{result}", flush=True)


def compare(job: str, trainhost: Path, folder: Path) -> None:
    peer = [sys.executable, Path(__file__).resolve(), job, ".", "--peer"]
    if job == "finetune":
        flags = ["--mixed_precision=false", "--set=eval_input.corpus=corpus.jsonl", "-o", "ours"]
        measure("trainhost", [trainhost, "train", EXAMPLE, *flags], folder)
        measure("sentence-transformers", peer, folder)
        return
    measure("trainhost", [trainhost, "predict", MODEL, "texts.txt", "--output=ours.npy"], folder)
    measure("ONNX Runtime", peer, folder)
    import numpy as np  # only now, so that neither side's peak includes it

    difference = np.abs(np.load(folder / "ours.npy") - np.load(folder / "peer.npy")).max()
    print(f"The embeddings differ by at most {difference:.1e}")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("job", choices=["finetune", "predict"])
    parser.add_argument("xquad", type=Path, help="xquad.en.json, or its folder")
    parser.add_argument("--articles", type=int, default=12, help="to train on; at most 36")
    parser.add_argument("--texts", type=int, default=10_000, help="to embed")
    parser.add_argument("--rounds", type=int, default=1, help="the first may have to download")
    parser.add_argument("--build", type=Path, default=ROOT / "build" / "release")
    parser.add_argument("--peer", action="store_true", help="run only the peer, in this folder")
    options = parser.parse_args()
    if options.peer:
        (run_sentence_transformers if options.job == "finetune" else run_onnx_runtime)()
        return
    for _ in range(options.rounds):
        with tempfile.TemporaryDirectory() as name:
            write_data(options.xquad, Path(name), options.articles, options.texts)
            compare(options.job, options.build.resolve() / "install/bin/trainhost", Path(name))


if __name__ == "__main__":
    main()
