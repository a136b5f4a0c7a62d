"""Prompted models and endpoints in whole studies."""

import json
import math
from concurrent.futures import ThreadPoolExecutor

import pytest

import orchestrator
from evaluators import Endpoint, EndpointClassifier
from evaluators.llms.endpoint import KEPT_REQUESTS
from orchestrator import InputError
from orchestrator.grid.resolved import resolved_yaml
from orchestrator.models.replies import StoredReplies
from orchestrator.report.outputs import write_outputs
from orchestrator.running import prepare
from orchestrator.store import lease
from orchestrator.store.store import Store
from tests.evaluators.mock_endpoint import COLOURS, mock_endpoint
from tests.helpers import toy_grid, toy_summaries_grid, write_grid
from tests.orchestrator.computing import compute, values
from trainers.settings import SUMMARISATION
from trainers.testing.toys import toy_model

ASKED = {"prompt": "the sky is {text} ?", "answers": {colour: colour for colour in COLOURS}}
ATTACKED = {"examples": 3, "attacks": [{"name": "deepwordbug", "query_budget": 40}], "audit": False}
KEY = "made-up-for-this-test"


@pytest.fixture
def server():
    with mock_endpoint() as server:
        yield server


@pytest.fixture
def grid(tmp_path):
    def of(model, **changes):
        content = toy_grid(tmp_path, models=[model], methods=["none"]) | changes
        return write_grid(tmp_path / "grid.yaml", content)

    return of


def served(server, **more):
    return {"endpoint": server.url, "model": "mock"} | ASKED | more


def prompted(**more):
    return {"path": str(toy_model("llama", SUMMARISATION)), "as": "toy"} | ASKED | more


def test_a_list_of_prompts_is_a_sweep(grid, tmp_path):
    from evaluators import PromptedClassifier

    entry = prompted(prompt=["the {text} is", "a door , {text}"])
    results = compute(grid(entry, evaluation=ATTACKED), tmp_path / "out")
    texts = [row.text for row in results.study.datasets["colours"].splits["test"].rows]
    expected = {}
    for number, prompt in enumerate(entry["prompt"], 1):
        logits = PromptedClassifier.load(entry["path"], prompt, entry["answers"]).logits(texts)
        expected[f"toy prompt {number}"] = logits.exp().sum().item() / len(texts)
    assert values(results, "answers", "answer_share", by="model") == pytest.approx(expected)
    assert list(values(results, "deepwordbug", by="model")) == list(expected)

    (again := tmp_path / "again.yaml").write_text(resolved_yaml(results.study.grid, {}))
    statuses = [cell["status"] for cell in orchestrator.plan(again, tmp_path / "out")["cells"]]
    assert statuses == ["done"] * 2


def test_an_unreadable_reply_is_counted_and_defends_nothing(server, grid, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_PASS", KEY)
    path, out = grid(served(server, api_key_env="MY_PASS"), evaluation=ATTACKED), tmp_path / "out"
    (planned,) = orchestrator.plan(path, out)["requests"]
    results = compute(path, out)
    assert planned["estimate"] == values(results, "answers", "examples")["none"] + 3 * 40
    assert values(results, "clean") == {"none": 1}
    assert values(results, "answers", "unreadable") == {"none": 0}
    # One typo hides the colour, and the mock then asks for pardon.
    assert values(results, "deepwordbug") == {"none": 0}
    assert values(results, "answers", "unreadable_successes") == {"none": 3}
    error = values(results, "clean", "calibration_error")["none"]
    assert error == pytest.approx(1 - 0.8 / 1.1, abs=1e-4)

    write_outputs(results.study, ())
    assert {headers["authorization"] for headers in server.headers} == {f"Bearer {KEY}"}
    assert not [f for f in out.rglob("*") if f.is_file() and KEY.encode() in f.read_bytes()]
    assert "prompt 'the sky is" in (out / "tables.md").read_text()
    monkeypatch.delenv("MY_PASS")
    assert orchestrator.status(out)["state"] == "finished"


def test_unreadable_clean_replies_are_wrong_and_flagged(server, grid, tmp_path):
    server.has_logprobs = False
    answers = ASKED["answers"] | {"blue": "azure"}
    results = compute(grid(served(server, answers=answers)), tmp_path / "out")
    rows = results.study.datasets["colours"].splits["test"].rows
    blue = sum(row.label == "blue" for row in rows)
    assert results.study.cells[0].untrained.gives == "labels"
    assert values(results, "answers", "unreadable") == {"none": blue}
    assert values(results, "clean")["none"] == pytest.approx(1 - blue / len(rows))
    assert values(results, "clean", "macro_f1")["none"] == pytest.approx(2 / 3)
    assert "unreadable" in {flag.name for flag in results.cells[0].flags}


@pytest.mark.parametrize("stop", ["cap", "outage"])
def test_a_stopped_run_reports_no_number_and_pays_for_nothing_twice(server, grid, tmp_path, stop):
    limit, out = 25, tmp_path / "out"
    server.fault = lambda _: stop == "outage" and len(server.answered) >= limit and (503, {})
    entry = served(server, retries=0, max_requests=limit if stop == "cap" else 10**6)
    stopped = compute(grid(entry, evaluation=ATTACKED), out)
    assert not stopped.ok
    assert ("max_requests" if stop == "cap" else "answered 503") in str(stopped.summary)
    assert (values(stopped, "clean"), values(stopped, "deepwordbug")) == ({"none": 1}, {})
    assert len(server.answered) <= limit + 1  # planning's probe

    server.fault = lambda _: None
    assert compute(grid(served(server), evaluation=ATTACKED), out).ok
    requests = [json.dumps(request) for request in server.answered]
    assert len(set(requests)) == len(requests) - KEPT_REQUESTS > limit


def test_an_endpoint_summarises(server, tmp_path):
    server.reply = lambda _: [{"the sky is red": 1}]
    entry = {"endpoint": server.url, "model": "mock", "prompt": "In short: {text}"}
    evaluation = {"examples": 4, "decoding": {"max_new_tokens": 9}}
    content = toy_summaries_grid(tmp_path) | {"models": [entry], "methods": ["none"]}
    content |= {"evaluation": evaluation, "training": {}}
    results = compute(content, tmp_path / "out")
    assert 0 < values(results, "clean", "rouge_l")["none"] < 1
    assert [request["max_tokens"] for request in server.answered] == [9] * 4
    with pytest.raises(InputError, match=r"an endpoint has no decoding\.beams"):
        prepare(content | {"evaluation": {"decoding": {"beams": 2}}}, tmp_path / "out")


def test_only_what_can_change_an_answer_is_in_the_key(server, grid, tmp_path):
    def key(**more):
        return prepare(grid(served(server, logprobs=True, **more)), tmp_path / "out").cells[0].key

    assert key() == key(concurrency=9, retries=0, timeout=math.pi, max_requests=1)
    assert len({key(), key(system="Hi."), key(model="other"), key(options={"seed": 1})}) == 4
    assert not server.headers


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"endpoint": "127.0.0.1:8000"}, "should be an address"),
        ({"endpoint": "http://me:word@127.0.0.1/v1"}, "no password"),
        ({"api_key_env": "sk-123"}, "not the key itself"),
        ({"api_key_env": "NO_SUCH_VARIABLE"}, "is not set"),
        ({"options": {"stream": True}}, "cannot set 'stream'"),
        ({"prompt": "Which?"}, "needs {text}"),
        ({"prompt": "{text} {text_pair}"}, "colours has single texts"),
        ({"answers": None}, "needs `answers`.*blue: blue"),
        ({"answers": {"red": "a", "green": "b"}}, "Give them the same names"),
        ({"answers": {"red": "a", "green": "b", "blue": "a"}}, "stands for both"),
    ],
)
def test_faults_of_an_endpoint_are_found_at_planning(server, grid, tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        prepare(grid(served(server, **changes)), tmp_path / "out")


def test_near_misses_are_told_what_to_write(server, grid, tmp_path):
    language_model = prompted()["path"]
    for entry, message in [
        (server.url, "is given as {endpoint"),
        (language_model, "or give it a `prompt` and `answers`"),
        ({"path": language_model, "answers": ASKED["answers"]}, "needs a `prompt` too"),
        (prompted(path=str(toy_model("bert"))), "cannot write text"),
    ]:
        with pytest.raises(InputError, match=message):
            prepare(grid(entry), tmp_path / "out")


def test_runs_that_share_a_store_pay_for_each_reply_once(server, tmp_path):
    store, server.delay = Store(str(tmp_path)), 0.02

    def run(_):
        replies = StoredReplies(store, "key")
        endpoint = Endpoint(
            server.url, "mock", max_requests=20, replies=replies, take_turn=replies.take_turn
        )
        found = EndpointClassifier(endpoint, **ASKED).logits([f"red {n}" for n in range(20)])
        replies.end_turn()
        return found.argmax(1).tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(3))) == [[0] * 20] * 3
    assert (len(server.answered), store.files.sizes("scratch")) == (20, {})


def test_the_turn_of_a_run_that_died_lapses(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LAPSES_AFTER", 0.4)
    files, waits = Store(str(tmp_path)).files, []
    assert lease.Lease(files, "key", waits.clear).hold()
    assert lease.Lease(files, "key", lambda: waits.append(1)).hold()
    assert (bool(waits), len(files.sizes("scratch"))) == (True, 1)


def test_a_field_of_json_and_a_placeholder_that_is_not_filled(grid, server, tmp_path):
    def reply(request):
        seen = next(word for word in request["messages"][0]["content"].split() if word in COLOURS)
        return [{json.dumps({"guess": "red", "colour": seen}): 1}]

    server.reply = reply
    entry = served(server, answer_field="colour", logprobs=False)
    results = compute(grid(entry), tmp_path / "out")
    assert values(results, "clean", by="model") == {"mock": 1}
    with pytest.raises(InputError, match=r"has \{choices\}, and colours has no such column"):
        compute(grid(entry | {"prompt": "{text} {choices}"}), tmp_path / "out")
