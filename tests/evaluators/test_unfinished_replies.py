"""Only a finished answer is an answer, whatever form a server gives it or its faults."""

import json
import os
import signal
import threading
import time
from urllib.parse import quote

import numpy as np
import pytest

from evaluators import Endpoint, EndpointClassifier, EndpointSummariser
from evaluators.llms import EndpointError, connection, endpoint
from evaluators.llms.answers import Answers
from tests.evaluators.mock_endpoint import mock_endpoint

MOODS = {"negative": "negative", "positive": "positive"}
KEY = "sk-made/up+for=this-test"
THOUGHT = "The writer may sound positive at first. " + "Let me look again. " * 8 + "</think> "


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(connection, "FIRST_WAIT", 0.001)
    with mock_endpoint() as server:
        yield server


def completion(content, finish="stop", tokens=None, **more):
    choice = {"message": {"content": content}, "finish_reason": finish} | more
    if tokens:
        listed = [{"token": token, "logprob": value} for token, value in tokens]
        choice["logprobs"] = {"content": [listed[0] | {"top_logprobs": listed[1:]}]}
    return 200, {"choices": [choice]}


def limited(words):
    """Answers with as many of these words as the request allows tokens."""

    def answer(request):
        kept = words.split(" ")[: request["max_tokens"]]
        return completion(" ".join(kept), "stop" if " ".join(kept) == words else "length")

    return answer


def classifier(server, logprobs=False, answers=MOODS, **options):
    return EndpointClassifier(
        Endpoint(server.url, "mock", **options), "{text}", answers, logprobs=logprobs
    )


SCORED = completion("positive", tokens=[("positive", -0.1), ("negative", -2.4)])


@pytest.mark.parametrize(
    "fault",
    [
        (200, {"error": {"code": 429, "message": "The provider is busy."}}),
        (200, completion(None)[1] | {"error": "Busy."}),
        completion("negative", error={"code": 502}),
        completion("negative", "error"),
        completion("negative", "abort"),
        completion(None, None),
        completion("positive"),  # without its log-probabilities
        (200, {"choices": []}),
        (200, '{"choices": [{"message": {"content": "nega'),
        (
            200,
            'data: {"choices": [{"delta": {"content": "negative"}}]}\n',
            {"Content-Type": "text/event-stream"},
        ),
    ],
)
def test_what_is_no_answer_is_asked_again_and_never_kept(server, fault):
    server.fault = lambda _: SCORED if len(server.headers) > 2 else fault
    failing = classifier(server, True, retries=0)
    with pytest.raises(EndpointError):
        failing.logits(["fine"])
    assert not failing.endpoint.replies
    assert classifier(server, True).logits(["fine"])[0, :2] == pytest.approx([-2.4, -0.1])
    assert len(server.headers) == 3


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (
            completion(
                [{"type": "thinking", "thinking": "negative"}, {"type": "text", "text": "positive"}]
            ),
            1,
        ),
        ((200, {"choices": [{"finish_reason": "content_filter: OTHER", "index": 0}]}), 2),
        (completion("negative", "content_filter"), 2),
        (
            (
                200,
                {
                    "choices": [
                        {"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}
                    ]
                },
            ),
            2,
        ),
        (completion("positive", "length"), 1),
        (completion("Negative. The writer says that", "length"), 0),
    ],
)
def test_one_request_settles_it(server, sent, expected):
    server.fault = lambda _: sent
    assert (classifier(server).logits(["x"]).argmax(), len(server.headers)) == (expected, 1)


def test_a_reply_that_is_cut_off_gets_more_tokens(server):
    server.fault = limited(THOUGHT + "negative")
    model = classifier(server, concurrency=1)
    assert model.logits(["a", "b", "c"]).argmax(1).tolist() == [0, 0, 0]
    assert len(server.headers) == 4  # only the first was asked twice
    own_limit = classifier(server, options={"max_tokens": 12})
    assert (own_limit.logits(["a"]).argmax(), len(server.headers)) == (2, 5)


def test_a_server_without_room_for_more_tokens(server):
    server.fault = lambda r: limited(THOUGHT)(r) if r["max_tokens"] == 16 else (400, {})
    assert classifier(server).logits(["a"]).argmax() == 2


@pytest.mark.parametrize(
    ("stored", "is_asked"),
    [("positive", False), ("", True), ("The writer may sound positive at", True)],
)
def test_a_stored_reply_whose_end_is_unknown(server, stored, is_asked):
    server.fault = lambda _: completion("negative")
    model = classifier(server)
    model.logits(["a"])
    model.endpoint.replies.update({name: {"text": stored} for name in model.endpoint.replies})
    assert model.logits(["a"]).argmax() == (0 if is_asked else 1)


@pytest.mark.parametrize(
    ("words", "expected"),
    [("one two three four five six", "one two three four"), (THOUGHT + "A summary.", "A summary.")],
)
def test_a_summary_may_be_cut_but_thinking_is_none(server, words, expected):
    server.fault = limited(words)
    summariser = EndpointSummariser(Endpoint(server.url, "mock"), max_tokens=4)
    assert summariser.summarise(["a", "b"]) == [expected] * 2


def test_thinking_that_never_ends_is_an_error(server):
    server.fault = lambda _: completion("<think> So", "length")
    with pytest.raises(EndpointError, match="Raise `max_tokens`"):
        EndpointSummariser(Endpoint(server.url, "mock")).summarise(["a"])


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        (" positive", [("Ġpositive", np.log(0.7)), ("Ġnegative", np.log(0.3))]),
        ("positive", [("positive", np.log(0.7)), ("Ġnegative", np.log(0.3))]),
        ("positive", [("▁positive", np.log(0.7)), ("▁negative", np.log(0.3))]),
        ("positive", [("positive", -9999), ("negative", np.log(0.3))]),
        ("positive", [("positive", None), ("negative", np.log(0.3)), ("the", -9999)]),
        ("好", [("å¥½", np.log(0.7)), ("åĿı", np.log(0.3))]),
    ],
)
def test_tokens_as_servers_list_them(server, text, tokens):
    server.fault = lambda _: completion(text, tokens=tokens)
    answers = {"negative": ["negative", "坏"], "positive": ["positive", "好"]}
    assert np.exp(classifier(server, True, answers).logits(["x"])[0, :2]) == pytest.approx(
        [0.3, 0.7]
    )


@pytest.mark.parametrize(
    ("reply", "field", "expected"),
    [
        ("A clear case. Answer: B", None, "B"),
        ("A seems right. B is wrong.", None, None),
        ("A is right.", None, "A"),
        ("I think so. The answer is C.", None, "C"),
        ("I'd pick option A here.", None, "A"),
        ("I", None, "I"),
        ("B\n\nQuestion: next. Answer: C", None, "B"),
        ("The answer is B. No, the answer is C.", None, None),
        ("I don't think the answer is B.", None, None),
        (
            "Let me check whether this is safe or an injection. Verdict: injection",
            None,
            "injection",
        ),
        ("It is not safe, so the verdict: **injection**", None, "injection"),
        ("Safe? Let me see.\ninjection", None, "injection"),
        ("答案是B", None, "B"),
        ("这条评论是正面的。", None, "正面"),
        ("这条评论非常正面", None, "正面"),
        ("这条评论不是正面的。", None, None),
        ("正面ではありません", None, None),
        ("긍정입니다.", None, "긍정"),
        ("unsafe", None, None),
        ('{"reason": "It looks safe at first.", "verdict": "injection"}', None, "injection"),
        ('{"safe": false}', None, None),
        ('{"guess": "safe", "verdict": "injection"}', None, None),
        ('{"guess": "safe", "verdict": "injection"}', "verdict", "injection"),
        ('Here:\n```json\n{"result": {"flagged": true}}\n```', "result.flagged", "true"),
        ('{"reason": "safe", "verdict": "inj', "verdict", None),
        ("safe", "verdict", None),
        ("<|channel|>analysis<|message|>safe?<|end|><|channel|>final<|message|>B", None, "B"),
    ],
)
def test_reading_a_reply(reply, field, expected):
    words = ["A", "B", "C", "I", "safe", "injection", "true", "正面", "긍정"]
    reading = Answers({word: word for word in words}, field).read(reply)
    assert (reading and words[reading.label]) == expected
    assert not reading or reply[reading.start :].startswith(expected)


@pytest.mark.parametrize(
    "echo", [KEY, KEY[:15], quote(KEY, safe=""), KEY.replace("/", "\\/").replace("+", "\\u002B")]
)
def test_a_key_that_an_error_quotes_is_hidden(server, echo):
    server.fault = lambda _: (401, f'{{"error": "Wrong key {echo}."}}')
    with pytest.raises(EndpointError, match=r"Wrong key \*\*\*\."):
        classifier(server, api_key=KEY).logits(["x"])


def test_a_key_in_a_reply_is_not_kept(server):
    server.reply = lambda _: [{piece: 1} for piece in ("positive ", KEY[:7], KEY[7:14], KEY[14:])]
    model = classifier(server, True, api_key=KEY)
    assert model.logits(["x"]).argmax() == 1
    assert "made" not in json.dumps(model.endpoint.replies)
    server.reply = lambda _: [{"negative": 1}]
    assert classifier(server, api_key="neg").logits(["x"]).argmax() == 0


@pytest.mark.parametrize(
    ("fault", "requests", "advice"),
    [
        ((429, {"error": {"code": "insufficient_quota"}}), 1, "used up"),
        ((402, {}), 1, "used up"),
        ((429, {"error": {"message": "You exceeded your quota per minute."}}), 3, "`concurrency`"),
    ],
)
def test_a_spent_quota_is_not_asked_again(server, fault, requests, advice):
    server.fault = lambda _: fault
    with pytest.raises(EndpointError, match=advice):
        classifier(server, retries=2).logits(["x"])
    assert len(server.headers) == requests


def test_the_time_limit_is_for_the_whole_reply(server):
    server.drips = True
    with pytest.raises(EndpointError, match="Raise `timeout`"):
        classifier(server, timeout=0.2, retries=0).logits(["red"])


def test_nothing_is_sent_after_ctrl_c(server, monkeypatch):
    monkeypatch.setattr(endpoint, "PATIENCE_WHEN_STOPPED", 0.1)
    server.drips = True

    def interrupt():
        while len(server.headers) < 2:
            time.sleep(0.01)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        classifier(server, timeout=1.5, concurrency=2).logits([f"red {n}" for n in range(9)])
    signal.signal(signal.SIGINT, previous)
    time.sleep(1.7)
    assert len(server.headers) == 2
