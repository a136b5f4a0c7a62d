"""TextAttack imports flair, which our attacks never call and which needs transformers 4."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

from evaluators.attacks.resources import ResourceError


class Missing:
    def __init__(self, *_: Any, **__: Any) -> None:
        self.load()

    @staticmethod
    def load(*_: Any) -> NoReturn:
        raise ResourceError(
            "This attack needs flair's tagger, and flair works only with transformers 4. Use "
            "another recipe, or install flair, which moves transformers back."
        )


@contextmanager
def flair_or_stand_in() -> Iterator[None]:
    if version("transformers").startswith("4.") and find_spec("flair"):
        yield
        return
    modules = {name: ModuleType(name) for name in ("flair", "flair.data", "flair.models")}
    flair, data, models = map(vars, modules.values())
    flair.update(data=modules["flair.data"], models=modules["flair.models"])
    data.update(Sentence=Missing, Tokenizer=object)
    models.update(SequenceTagger=Missing)
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in modules:
            del sys.modules[name]
