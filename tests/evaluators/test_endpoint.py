"""Reading an endpoint's replies, and all that can go wrong in asking for them."""

import os
import traceback

import numpy as np
import pytest

from evaluators import Endpoint, EndpointClassifier, EndpointSummariser
from evaluators.llms import EndpointError
from evaluators.llms.answers import Answers
from evaluators.llms.chat import gives_logprobs
from tests.evaluators.mock_endpoint import COLOURS, mock_endpoint

ANSWERS = {colour: colour for colour in COLOURS}
KEY = "sk-made-up-for-this-test"


@pytest.fixture
def server():
    with mock_endpoint() as server:
        yield server


def classifier(server, answers=ANSWERS, logprobs=False, **options):
    endpoint = Endpoint(server.url, "mock", **options)
    return EndpointClassifier(endpoint, "Which? {text}", answers, logprobs=logprobs)


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("**Entailed**", "yes"),
        ("Not entailed.", "no"),
        ("Let me see. It is entailed, I think. Otherwise it would be not entailed.", "yes"),
        ("<think>entailed?</think> B", "no"),
        ("It is not easy to say.\nB", "no"),
        ("entailed or not entailed", None),
        ("I don't think that it is entailed", None),
        ("unentailed", None),
        ("<think>entailed", None),
        ("a b c", None),
        ("", None),
    ],
)
def test_reading_a_reply(reply, expected):
    answers = Answers({"yes": ["entailed", "A"], "no": ["not entailed", "B"]})
    reading = answers.read(reply)
    assert (reading and answers.classes[reading.label]) == expected


def test_scores_come_from_the_token_where_the_answers_part(server):
    server.reply = lambda _: [
        {"So": 0.5, "bad": 0.4},
        {" very": 0.5, " Bad": 0.2, " hmm": 0.1},
        {" good": 0.6, " poor": 0.3, " odd": 0.01},
        {"!": 0.1},
    ]
    answers = {"best": "very good", "worst": "very poor", "bad": "bad", "unlisted": "fine"}
    scores = classifier(server, answers, logprobs=True).logits(["x"])
    assert np.exp(scores[0]) == pytest.approx([0.3, 0.15, 0.2, 0.005, 0.1])


@pytest.mark.parametrize("logprobs", [True, False])
def test_an_unreadable_or_refused_reply_is_no_class(server, logprobs):
    refusal = 400, {"error": {"code": "content_filter", "message": "No."}}
    server.fault = lambda request: "rude" in str(request) and refusal
    scores = classifier(server, logprobs=logprobs).logits(["a blue car", "a car", "a rude red"])
    assert scores.argmax(1).tolist() == [2, 3, 3]


def test_finding_out_whether_it_gives_scores(server):
    def gives():
        return gives_logprobs(Endpoint(server.url, "mock"), "{text}")

    assert gives()
    server.has_logprobs = False
    assert not gives()
    with pytest.raises(EndpointError, match="Set `logprobs: false`"):
        classifier(server, logprobs=True, retries=1).logits(["red"])
    server.fault = lambda _: (422, {"detail": "Unused fields in the request: logprobs"})
    assert not gives()


def test_requests_overlap_up_to_the_limit_and_none_is_repeated(server):
    server.delay, texts = 0.05, [f"red {n % 9}" for n in range(20)]
    model = classifier(server, concurrency=3)
    model.logits(texts), model.logits(texts)
    assert (len(server.answered), 1 < server.most_at_once <= 3) == (9, True)


def test_busy_and_failing_servers_are_asked_again(server):
    statuses = [429, 500, 503]
    server.fault = lambda _: statuses and (statuses.pop(), {})
    assert classifier(server, retries=3).logits(["green"]).argmax() == 1
    assert len(server.headers) == 4


def test_a_failure_keeps_the_replies_so_far_and_ends_the_asking(server):
    server.fault = lambda _: len(server.answered) >= 3 and (500, {})
    model = classifier(server, retries=1, concurrency=1)
    for _ in range(2):
        with pytest.raises(EndpointError, match="answered 500"):
            model.logits([f"red {n}" for n in range(30)])
    assert (len(model.endpoint.replies), len(server.headers)) == (3, 5)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ((401, {"error": {"message": f"Wrong key {KEY}"}}), r"401.*Wrong key \*\*\*.*api_key_env"),
        ((404, {}), "ends in /v1"),
        ((200, "<html>Log in</html>"), "no chat completion, but <html>"),
        ((307, "", {"Location": "/elsewhere"}), "answered 307"),
    ],
)
def test_a_fault_names_its_cure_and_never_the_key(server, fault, message):
    server.fault = lambda _: fault
    with pytest.raises(EndpointError, match=message) as raised:
        classifier(server, api_key=KEY).logits(["red"])
    assert KEY not in "".join(traceback.format_exception(raised.value))
    assert len(server.headers) == 1


def test_a_silent_server(server):
    server.delay = 0.3
    with pytest.raises(EndpointError, match="Raise `timeout`"):
        classifier(server, timeout=0.05, retries=0).logits(["red"])


def test_only_the_given_key_and_address_are_used(server, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-More: ambient")
    with mock_endpoint() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        classifier(server).logits(["red"]), classifier(server, api_key=KEY).logits(["red"])
        assert not other.headers
    assert [h.get("authorization") for h in server.headers] == [None, f"Bearer {KEY}"]
    assert "ambient" not in str(server.headers)
    assert os.environ["OPENAI_API_KEY"] == "ambient"


def test_what_a_request_holds(server):
    endpoint = Endpoint(server.url, "mock", options={"temperature": None, "seed": 1})
    summariser = EndpointSummariser(endpoint, "{x}: {text} !", system="Be brief.", max_words=2)
    assert summariser.summarise(["{text}  red car"]) == ["It is red."]
    turns = [("system", "Be brief."), ("user", "{x}: {text}  red !")]
    messages = [{"role": role, "content": content} for role, content in turns]
    assert server.answered == [
        {"model": "mock", "messages": messages, "max_tokens": 128, "seed": 1}
    ]
    assert [summariser.is_truncated(text) for text in ("a b c", "a b ")] == [True, False]
