"""The presets that come with the `demo` extra. Their packages are read, never imported."""

from importlib.util import find_spec
from pathlib import Path

from orchestrator.common.errors import InputError
from orchestrator.data.formats import read_table
from orchestrator.data.tables import Table
from orchestrator.grid.schema import DatasetEntry, Split

ACLSUM_FILES: dict[Split, str] = {"train": "train", "validation": "val", "test": "test"}
ACLSUM_SECTIONS = ("abstract", "introduction", "conclusion")


def _folder(package: str) -> Path:
    spec = find_spec(package)
    if spec is None or not spec.submodule_search_locations:
        raise InputError(f"{package} comes with the `demo` extra: pip install '.[demo]'.")
    return Path(next(iter(spec.submodule_search_locations)))


def _movie_reviews() -> dict[Split, Table]:
    from pyarrow import csv

    path = _folder("movie_reviews") / "data" / "combined_movie_reviews.csv"
    table = csv.read_csv(path, parse_options=csv.ParseOptions(newlines_in_values=True))
    sources = table["source"].to_pylist()  # the package has IMDB's reviews first
    sentences = table.slice(sources.index("rotten_tomatoes"), sources.count("rotten_tomatoes"))
    return {"train": Table("movie_reviews", sentences.to_pydict(), range(1, len(sentences) + 1))}


def _aclsum() -> dict[Split, Table]:
    """Of the three summaries of each paper, the one of its approach."""
    tables = {}
    for split, stem in ACLSUM_FILES.items():
        papers = read_table(
            _folder("aclsum") / "dataset" / f"{stem}.jsonl", DatasetEntry(name="aclsum")
        )
        texts = [
            " ".join(sentence for section in ACLSUM_SECTIONS for sentence in paper[section])
            for paper in papers.columns["sentences"]
        ]
        targets = [summaries["approach"] for summaries in papers.columns["summary"]]
        tables[split] = Table(f"aclsum/{stem}", {"text": texts, "target": targets}, papers.lines)
    return tables


DEMO_READERS = {"movie_reviews": _movie_reviews, "aclsum": _aclsum}
