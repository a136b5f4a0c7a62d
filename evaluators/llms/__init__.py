"""Language models that are asked in words: on this machine, or behind an OpenAI-compatible API."""

from evaluators.llms.chat import EndpointClassifier, EndpointSummariser
from evaluators.llms.connection import EndpointError
from evaluators.llms.endpoint import Endpoint
from evaluators.llms.prompted import PromptedClassifier

__all__ = [
    "Endpoint",
    "EndpointClassifier",
    "EndpointError",
    "EndpointSummariser",
    "PromptedClassifier",
]
