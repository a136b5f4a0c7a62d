"""The datasets that a grid can name with one word."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    description: str
    labels: tuple[str, ...]
    """The names of the codes 0, 1, ..."""
    hub_id: str | None = None
    hub_config: str | None = None
    hub_splits: tuple[tuple[str, str], ...] = (("train", "train"), ("test", "test"))
    text: str = "text"
    text_pair: str | None = None


SENTIMENT = ("negative", "positive")
# GLUE publishes no test labels, so its validation split is what everyone reports.
GLUE_SPLITS = (("train", "train"), ("test", "validation"))

PRESETS = {
    "sst2": Preset(
        "Sentiment of sentences (Socher et al., 2013)",
        SENTIMENT,
        "nyu-mll/glue",
        "sst2",
        GLUE_SPLITS,
        text="sentence",
    ),
    "qnli": Preset(
        "Whether a sentence answers a question (Wang et al., 2018)",
        ("entailment", "not_entailment"),
        "nyu-mll/glue",
        "qnli",
        GLUE_SPLITS,
        text="question",
        text_pair="sentence",
    ),
    "imdb": Preset("Sentiment of long reviews (Maas et al., 2011)", SENTIMENT, "stanfordnlp/imdb"),
    "ag_news": Preset(
        "Topic of news items (Zhang et al., 2015)",
        ("World", "Sports", "Business", "Sci/Tech"),
        "fancyzhx/ag_news",
    ),
    "movie_reviews": Preset("Sentiment of sentences (Pang and Lee, 2005); `demo` extra", SENTIMENT),
}
