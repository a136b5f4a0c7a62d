"""An endpoint on a real server."""

import socket
import subprocess
import sys

import pytest

from evaluators import Endpoint, EndpointClassifier
from evaluators.llms.chat import gives_logprobs
from tests.end_to_end.processes import until

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "What is the capital of {text}?"


@pytest.fixture
def url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    arguments = f"device='cpu', dtype='float32', host='127.0.0.1', port={port}"
    code = f"from transformers.cli.serve import Serve; Serve({arguments})"
    with (
        (log := tmp_path / "server.log").open("w") as output,
        subprocess.Popen([sys.executable, "-c", code], stdout=output, stderr=output) as server,
    ):

        def is_listening():
            assert server.poll() is None, log.read_text()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        try:
            until(is_listening)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.mark.slow
def test_a_real_server_is_asked_and_understood(url):
    assert not gives_logprobs(Endpoint(url, MODEL), PROMPT)
    endpoint = Endpoint(url, MODEL, concurrency=1, timeout=600)
    classifier = EndpointClassifier(endpoint, PROMPT, {"a": "Paris", "b": "Rome"}, max_tokens=8)
    predictions = classifier.logits(["Italy", "France", "Japan"]).argmax(1)
    assert [classifier.classes[p] for p in predictions] == ["b", "a", "(unreadable)"]
