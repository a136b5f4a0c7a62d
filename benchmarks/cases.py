"""A call for each feature, at any size. The texts are AG News items, cut to 16 words."""

import json
import threading
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import pandas

from benchmarks.common import TINY_BERT, preset
from benchmarks.studies import COMMAND, cost_of, write_grid

MINILM, FLAN = "sentence-transformers/all-MiniLM-L6-v2", "google/flan-t5-small"
SMOL, DISTILBERT = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilbert-base-uncased"
CLASSES = ("World", "Sports", "Business", "Science")
PROMPTED = {
    "prompt": "Is this news about World, Sports, Business or Science?\n\n{text}",
    "answers": {name: name for name in CLASSES},
}
FUNCTION = "def predict(texts):\n    return [[t.count(c) for c in 'wpbs'] for t in texts]\n"
ATTACKS: dict[str, tuple[int, dict[str, Any]]] = {
    "any_typo": (1, {}),
    "any_unicode": (2, {}),
    "any_synonym": (1, {}),
    "insertion": (15, {"texts": ["Read more.", "This is all."]}),
    "textfooler": (2, {}),
    "textbugger": (2, {}),
    "bert_attack": (1, {"query_budget": 100}),
    "deepwordbug": (2, {}),
    "pwws": (1, {}),
    "bae": (1, {}),
    "a2t": (2, {}),
    "charmer": (1, {"max_edits": 1, "positions": 1}),
    "hard_label": (1, {"query_budget": 200}),
    "textattack": (1, {"recipe": "Pruthi2019", "query_budget": 200}),
}
"""Each with its smaller number of examples, and its settings."""


class Call(NamedTuple):
    command: str
    arguments: tuple[str, ...] = ()
    options: dict[str, Any] = {}  # noqa: RUF012


class Case(NamedTuple):
    kind: str
    name: str
    size: int
    unit: str
    call: Callable[[int], Call]
    """Called anew for each measurement, so that none finds another's results."""


class InstantServer(BaseHTTPRequestHandler):
    protocol_version, wbufsize = "HTTP/1.1", -1

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        choice = {"message": {"role": "assistant", "content": "World"}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: Any) -> None:
        pass


@cache
def rows_of(name: str, split: Any, words: int) -> list[dict[str, Any]]:
    def cut(text: str) -> str:
        return " ".join(text.split()[:words])

    data = preset(name)
    rows = map(data.splits[split].row, data.splits[split].sampling_order)
    if not data.labels:
        return [{"text": cut(row.joined), "target": row.label} for row in rows]
    if data.is_pairs:
        return [{"text": r.text[0], "text_pair": cut(r.text[1]), "label": r.label} for r in rows]
    return [{"text": cut(r.joined), "label": CLASSES[data.labels.index(r.label)]} for r in rows]


class Workshop:
    """Makes the inputs in a scratch folder."""

    def __init__(self, folder: Path, data: Path, synonyms: str) -> None:
        self._folder, self._data, self._count = folder, data, 0
        self._resources = {"synonyms": synonyms, "tagger": "textblob", "paraphraser": FLAN}

    def cases(self) -> Iterator[Case]:
        score, train, write = self.scoring, self.training, self.writing
        yield Case("model", "classifier", 60, "texts", score)
        prompted = {"path": SMOL} | PROMPTED
        yield Case("model", "prompted", 5, "texts", partial(score, model=prompted))
        yield Case("model", "endpoint", 100, "texts", lambda n: score(n, self.endpoint))
        yield Case("model", "function", 2000, "texts", lambda n: score(n, self.function))
        yield Case("task", "training on classes", 16, "rows", train)
        yield Case("task", "training on pairs", 16, "rows", partial(train, data="qnli"))
        yield Case("task", "`augment`", 8, "rows", partial(train, method="augment"))
        yield Case("task", "training on summaries", 4, "rows", partial(write, method="finetune"))
        yield Case("task", "summaries", 4, "documents", write)
        yield Case("task", "answers", 4, "questions", partial(self.asking, "xquad/en.jsonl", {}))
        choices = {"prompt": "Question: {text}\n{choices}\nAnswer:"}
        choose = partial(self.asking, "arc_challenge/test.jsonl", choices)
        yield Case("task", "choices", 6, "questions", choose)
        yield Case(
            "attack", "`option_order`", 1, "questions", partial(choose, attacks=["option_order"])
        )
        for name, (size, settings) in ATTACKS.items():
            own = partial(score, attacks=[{"name": name} | settings], audit=False)
            yield Case("attack", f"`{name}`", size, "texts", own)
        audited = partial(
            score, attacks=[{"name": "textfooler", "max_edits": 2}], audit_queries=300
        )
        yield Case("attack", "`textfooler`, audited", 1, "texts", audited)
        typos = [{"name": "any_typo", "max_edits": 1, "query_budget": 8}]
        yield Case(
            "attack", "on summaries", 1, "documents", partial(write, attacks=typos, generations=2)
        )
        for name in ("typo", "misspelling", "synonym", "mask", "delete", "paraphrase"):
            size = 2 if name == "paraphrase" else 25
            yield Case(
                "perturbation", f"`{name}`", size, "texts", partial(score, perturbations=[name])
            )
        bound: Any = {"perturbations": ["typo"], "bounds": ["s2r2"], "bertscore_model": DISTILBERT}
        yield Case("bound", "`s2r2`", 2, "documents", partial(write, method="finetune", **bound))
        yield Case("bound", "`certificate`", 30, "draws", self.certifying)
        yield Case("defence", "`normalise`", 60, "texts", partial(score, defence="normalise"))
        for name in ("ranmask", "cert_ed"):
            own = partial(score, defence=name, certified={"draws": 100})
            yield Case("defence", f"`{name}`", 1, "texts", own)
        for name in ("csv", "csv.gz", "jsonl", "json", "parquet", "txt", "xlsx", "folders"):
            size = 2000 if name in ("xlsx", "folders") else 20_000
            yield Case("format", name, size, "rows", partial(self.reading, name))
        yield Case("command", "`attack`", 1, "texts", self.attacking)
        yield Case("command", "`init`", 20_000, "rows", self.starting)
        for name in ("plan", "fetch", "run", "status", "report", "export", "prune", "bundle"):
            yield Case("command", f"`{name}`", 2, "cells", partial(self.on_study, name))
        for name in ("verify", "sample", "ratings", "doctor"):
            yield Case("command", f"`{name}`", 2, "cells", partial(self.on_study, name))
        for name in ("list", "schema"):
            yield Case("command", f"`{name}`", 0, "", lambda _, name=name: Call(name))  # type: ignore[misc]

    def new(self, name: str) -> Path:
        self._count += 1
        (self._folder / str(self._count)).mkdir()
        return self._folder / str(self._count) / name

    def splits(self, **rows: list[dict[str, Any]]) -> dict[str, Any]:
        (folder := self.new("data")).mkdir()
        for split, own in rows.items():
            (folder / f"{split}.jsonl").write_text("\n".join(map(json.dumps, own)))
        if "train" in rows:
            return {"path": str(folder)}
        return {"path": str(folder / "test.jsonl"), "test_share": 1}

    def news(self, count: int) -> list[dict[str, Any]]:
        """Beyond those that there are, they recur with a number."""
        rows = rows_of("ag_news", "test", 16)
        more = enumerate(islice(cycle(rows), max(0, count - len(rows))))
        return [*rows[:count], *(row | {"text": f"{row['text']} {n}"} for n, row in more)]

    def run(self, model: Any, data: Any, method: Any, evaluation: Any, **more: Any) -> Call:
        grid = {"models": [model], "datasets": [data], "methods": [method]}
        path = write_grid(
            out := self.new(""), grid | {"evaluation": self._resources | evaluation} | more
        )
        return Call("run", (path,), {"out": str(out / "out"), "ray": False})

    def prepared(self, call: Call) -> Call:
        cost_of(*command_line(call))
        return call

    @cached_property
    def victim(self) -> dict[str, Any]:
        out = self.prepared(self.training(640)).options["out"]
        self.prepared(Call("export", (out,), {"to": (path := str(self.new("minilm")))}))
        return {"path": path}

    @cached_property
    def endpoint(self) -> dict[str, Any]:
        server = ThreadingHTTPServer(("127.0.0.1", 0), InstantServer)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/v1"
        return {"endpoint": address, "model": "instant", "logprobs": False} | PROMPTED

    @cached_property
    def function(self) -> dict[str, Any]:
        (path := self.new("letters.py")).write_text(FUNCTION)
        return {"function": f"{path}:predict", "labels": CLASSES, "deterministic": True}

    def scoring(
        self, count: int, model: Any = None, defence: Any = None, **evaluation: Any
    ) -> Call:
        data = self.splits(test=self.news(count)) | {"labels": CLASSES}
        method = {"name": "none"} | ({"defence": defence} if defence else {})
        return self.run(model or self.victim, data, method, {"examples": count} | evaluation)

    def training(
        self, count: int, method: str = "finetune", data: str = "ag_news", **more: Any
    ) -> Call:
        train, test = rows_of(data, "train", 16), rows_of(data, "test", 16)
        rows = self.splits(train=train[:count], validation=test[8:16], test=test[:8])
        training = {"epochs": 1, "learning_rate": 2e-4, "batch_size": 16} | more.pop("training", {})
        return self.run(MINILM, rows, method, more, training=training)

    def certifying(self, draws: int) -> Call:
        bound = {"name": "certificate", "draws": draws, "deviations": 1}
        return self.training(32, bounds=[bound], training={"lora": {"rank": 4}})

    def writing(self, count: int, method: str = "none", **evaluation: Any) -> Call:
        train, test = rows_of("cnn_dailymail", "train", 40), rows_of("cnn_dailymail", "test", 40)
        trains, scores = (count, 2) if method != "none" and not evaluation else (4, count)
        rows = self.splits(train=train[:trains], validation=test[-2:], test=test[:scores])
        training = {"epochs": 1, "batch_size": 4, "max_target_length": 24, "lora": {"rank": 8}}
        evaluation |= {"decoding": {"max_new_tokens": 24}}
        return self.run(FLAN, rows, method, evaluation, training=training)

    def asking(self, file: str, entry: dict[str, str], count: int, **evaluation: Any) -> Call:
        lines = (self._data / file).read_text().splitlines()[::11][:count]
        rows = self.splits(test=[*map(json.loads, lines)]) | ({"first_code": 0} if entry else {})
        return self.run({"path": FLAN} | entry, rows, "none", evaluation)

    def saved(self, kind: str, count: int) -> str:
        path, rows = self.new("rows" if kind == "folders" else f"rows.{kind}"), self.news(count)
        table = pandas.DataFrame(rows)
        if kind == "folders":
            for number, row in enumerate(rows):
                (folder := path / "train" / row["label"]).mkdir(parents=True, exist_ok=True)
                (folder / f"{number}.txt").write_text(row["text"])
        elif kind == "txt":
            path.write_text("".join("__label__{label} {text}\n".format(**row) for row in rows))
        elif "json" in kind:
            table.to_json(path, orient="records", lines=kind == "jsonl")
        else:
            writer = {"parquet": table.to_parquet, "xlsx": table.to_excel}.get(kind, table.to_csv)
            writer(path, index=False)
        return str(path)

    def reading(self, kind: str, count: int) -> Call:
        return Call("plan", self.run(TINY_BERT, self.saved(kind, count), "finetune", {}).arguments)

    def starting(self, count: int) -> Call:
        return Call("init", (self.saved("csv", count),), {"out": str(self.new("grid.yaml"))})

    def attacking(self, count: int) -> Call:
        arguments = self.victim["path"], self.saved("csv", 8 * count)
        return Call("attack", arguments, {"out": str(self.new("")), "examples": count})

    @cache  # noqa: B019
    def study(self, cells: int) -> Call:
        train, test = rows_of("ag_news", "train", 16), rows_of("ag_news", "test", 16)
        rows = self.splits(train=train[:320], validation=test[-40:], test=test[:200])
        more = {"seeds": [*range(cells)], "training": {"epochs": 1, "learning_rate": 2e-3}}
        evaluation = {"examples": 20, "attacks": ["any_unicode"]}
        return self.prepared(self.run(TINY_BERT, rows, "finetune", evaluation, **more))

    def on_study(self, command: str, cells: int) -> Call:
        run = self.study(cells)
        out = run.options["out"]
        if command == "run":  # with nothing to do
            return self.prepared(run)
        if command in ("plan", "fetch", "doctor"):
            return Call(command, run.arguments, {"out": out})
        if command == "verify":
            return Call(command, (self.prepared(self.on_study("bundle", cells)).options["to"],))
        if command == "ratings":
            path = Path(self.prepared(self.on_study("sample", cells)).options["to"])
            pandas.read_csv(path).assign(label=CLASSES[0]).to_csv(path, index=False)
            return Call(command, (out, str(path)))
        to = {"export": "model", "bundle": "study.zip", "sample": "sample.csv"}.get(command)
        return Call(command, (out,), {"to": str(self.new(to))} if to else {})


def command_line(call: Call) -> list[str]:
    options = (
        ["--no-ray"] if name == "ray" else [f"--{name}", str(v)] for name, v in call.options.items()
    )
    return [COMMAND, call.command, *call.arguments, *(word for own in options for word in own)]
