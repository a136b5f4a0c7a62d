"""The kinds of model that are no Hugging Face classifier. Each is one file, listed here."""

from orchestrator.sources.base import ModelSource
from orchestrator.sources.endpoint import EndpointSource
from orchestrator.sources.function import FunctionSource
from orchestrator.sources.prompted import PromptedSource

SOURCES: dict[str, type[ModelSource]] = {
    source.key: source for source in (FunctionSource, EndpointSource, PromptedSource)
}
"""By the key that marks such an entry under `models`. The first that an entry has decides."""
