import json

import pytest

from evaluators import Attacker, Example, Resources
from tests.helpers import TINY_BERT, movie_reviews
from trainers import Classifier

NEAR = (
    "good fine decent solid nice", "bad poor weak lousy", "film movie picture feature",
    "funny amusing comic droll", "dull tedious flat slow", "best finest greatest top",
    "story tale plot narrative", "little small slight tiny", "great big grand large",
    "very quite really truly", "like enjoy fancy love", "too overly also unduly",
    "make create produce build", "time moment period while", "work job effort piece",
)  # fmt: skip


@pytest.fixture(scope="session")
def resources(tmp_path_factory):
    groups = [group.split() for group in NEAR]
    path = tmp_path_factory.mktemp("synonyms") / "synonyms.json"
    path.write_text(
        json.dumps({w: [o for o in group if o != w] for group in groups for w in group})
    )
    return Resources(synonyms=str(path), tagger="textblob", masked_lm=TINY_BERT)


@pytest.fixture(scope="session")
def attacker(resources):
    return Attacker(resources)


@pytest.fixture(scope="session")
def victim(sentiment_model):
    return Classifier.load(sentiment_model, max_length=48)


@pytest.fixture(scope="session")
def reviews():
    return [Example(r.id, r.text, int(r.label == "positive")) for r in movie_reviews("test", 120)]
