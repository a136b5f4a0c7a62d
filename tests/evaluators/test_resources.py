"""The downloads, against a local server and local files in their real layouts."""

import functools
import hashlib
import http.server
import json
import os
import pickle
import shutil
import subprocess
import sys
import threading
import zipfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import nltk
import numpy as np
import pytest

from benchmarks import stock
from evaluators import Attacker, Resources, synonym_lookup
from evaluators.attacks import ResourceError, TextFooler, downloads
from evaluators.attacks.parts import swaps
from evaluators.attacks.parts.constraints import load_tagger
from evaluators.attacks.resources import read_synonyms
from evaluators.models import sentence_encoder

needs_wordnet = pytest.mark.skipif(not downloads.wordnet_root(), reason="needs WordNet")


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A folder that is served on loopback, in place of the real hosts."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{running.server_port}"
        monkeypatch.setattr(downloads, "COUNTER_FITTED_URL", f"{url}/paragramcf")
        monkeypatch.setattr(downloads, "NLTK_URL", url)
        monkeypatch.setenv("TA_CACHE_DIR", str(tmp_path / "textattack"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield folder
        running.shutdown()


def write_counter_fitted(archive, words):
    vectors = np.random.default_rng(0).normal(size=(len(words), 4)).astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, array in (
            ("paragram.npy", vectors),
            ("nn.npy", np.argsort(-vectors @ vectors.T)),
        ):
            with zipped.open(f"paragramcf/{name}", "w") as file:
                np.save(file, array)
        zipped.writestr(
            "paragramcf/wordlist.pickle", pickle.dumps({w: i for i, w in enumerate(words)})
        )
        for name in ("mse_dist.p", "cos_sim.p"):
            zipped.writestr(f"paragramcf/{name}", pickle.dumps(defaultdict(dict)))


@pytest.mark.slow
def test_counter_fitted_vectors_are_fetched_and_used_as_textattack_uses_them(
    server, resources, victim, reviews, monkeypatch
):
    examples = reviews[:5]
    words = sorted(
        {word for example in examples for word in example.text.split() if word.isalpha()}
    )
    write_counter_fitted(server / "paragramcf", words)
    resources = replace(resources, synonyms="counter-fitted")
    ours = Attacker(resources).attack(victim, TextFooler(), examples)

    install = sys.modules["textattack.shared.utils.install"]
    monkeypatch.setattr(install, "TEXTATTACK_CACHE_DIR", str(downloads.textattack_cache()))
    monkeypatch.setattr(sys.modules["textattack.shared.utils"], "GLOBAL_OBJECTS", {})
    wrapper = stock.SteadyWrapper(victim.model, victim.tokenizer, victim.max_length)
    assert list(map(stock.Ending.of, ours)) == stock.StockAttack("textfooler", wrapper, resources)(
        examples
    )
    assert any(record["words_changed"] for record in ours)


@pytest.mark.parametrize("content", [None, b"<html>not a zip</html>"])
def test_a_failed_download_names_the_alternatives_and_leaves_nothing(server, content):
    if content:
        (server / "paragramcf").write_bytes(content)
    with pytest.raises(ResourceError, match=r"counter-fitted.*download failed.*wordnet.*JSON"):
        downloads.COUNTER_FITTED_VECTORS.ensure()
    assert not downloads.counter_fitted_folder().exists()


def test_two_fetches_at_once_download_once(server, capsys):
    write_counter_fitted(server / "paragramcf", ["good", "fine"])
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: downloads.COUNTER_FITTED_VECTORS.fetch(), range(2)))
    shown = capsys.readouterr().err
    assert shown.count("GET /paragramcf") == 1
    assert "100%" in shown


def test_changed_vectors_are_noticed_and_a_pickle_runs_no_code(server, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_counter_fitted(server / "paragramcf", ["good", "fine"])
    vectors, folder = downloads.COUNTER_FITTED_VECTORS, downloads.counter_fitted_folder()
    assert (vectors.files(), vectors.digest()) == ([], None)
    vectors.ensure()
    before = vectors.digest()
    (folder / "wordlist.pickle").write_bytes(pickle.dumps({"good": Trap()}))
    assert vectors.digest() != before
    with pytest.raises(ResourceError, match="changed since they were downloaded"):
        swaps.counter_fitted()
    (folder / downloads.HASHES_FILE).unlink()
    with pytest.raises(ResourceError, match="no plain list of words"):
        swaps.counter_fitted()
    assert not (tmp_path / "ran").exists()


def test_a_lookup_gives_near_words_and_spares_stopwords(server, tmp_path):
    words = ["very", *(f"w{n}" for n in range(30))]
    write_counter_fitted(server / "paragramcf", words)
    lookup = synonym_lookup(Resources())
    vectors = np.load(downloads.counter_fitted_folder() / "paragram.npy")
    near = sorted(zip(-vectors @ vectors[1], words, strict=True))[1:]
    assert lookup("w0") == [word for negated, word in near if negated <= -0.5] != []
    assert lookup("very") == lookup("unknown") == []
    (tmp_path / "list.json").write_text('{"very": ["quite"], "good": ["fine"]}')
    lookup = synonym_lookup(Resources(synonyms=str(tmp_path / "list.json")))
    assert (lookup("very"), lookup("Good")) == ([], ["fine"])


def test_the_universal_sentence_encoder_is_not_kept_under_tmpdir(tmp_path, monkeypatch):
    monkeypatch.delenv("TFHUB_CACHE_DIR", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert sentence_encoder.use_folder().parent == tmp_path / ".cache/tfhub_modules"


def test_offline_nothing_is_tried(server, monkeypatch):
    write_counter_fitted(server / "paragramcf", ["good", "fine"])
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(ResourceError, match="HF_HUB_OFFLINE forbids"):
        downloads.COUNTER_FITTED_VECTORS.ensure()


@pytest.fixture
def nltk_data(tmp_path, monkeypatch):
    folder = tmp_path / "nltk_data"
    folder.mkdir()
    monkeypatch.setattr(nltk.data, "path", [str(folder)])
    yield folder
    nltk.tag._get_tagger.cache_clear()
    nltk.tag.mapping._MAPPINGS.clear()
    nltk.data.clear_cache()


def test_nltks_tagger_is_fetched_through_a_proxy(nltk_data, server, monkeypatch):
    assert not downloads.NLTK_TAGGER.is_present()
    name = "averaged_perceptron_tagger_eng"
    parts = {"weights": {"bias": {"NN": 1.0}}, "tagdict": {"dull": "JJ"}, "classes": ["NN", "JJ"]}
    with pytest.raises(ResourceError, match=r"404.*tagger to textblob") as raised:
        downloads.NLTK_TAGGER.ensure()
    assert "chmod" not in str(raised.value)
    # The server stands in for a proxy too, and then gets the whole address in place of a path.
    proxied = server / "http:" / downloads.NLTK_URL.removeprefix("http://") / "taggers"
    proxied.mkdir(parents=True)
    with zipfile.ZipFile(proxied / f"{name}.zip", "w") as archive:
        for part, content in parts.items():
            archive.writestr(f"{name}/{name}.{part}.json", json.dumps(content))
    monkeypatch.setenv("http_proxy", downloads.NLTK_URL)
    for variable in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    downloads.NLTK_TAGGER.ensure()
    assert load_tagger("nltk")(("dull", "film")) == ["ADJ", "NOUN"]
    assert len(downloads.NLTK_TAGGER.files()) == 3


def test_textblob_gives_universal_tags():
    tags = load_tagger("textblob")(("the", "dull", "films", "ended", "slowly"))
    assert tags == ["DET", "ADJ", "NOUN", "VERB", "ADV"]


@needs_wordnet
def test_wordnet_synonyms_keep_the_inflection_and_the_case():
    swap = Attacker(Resources(synonyms="wordnet")).toolkit.synonym_swap(50)
    assert swap._get_replacement_words("Films")[0] == "Movies"
    assert "purchased" in swap._get_replacement_words("bought")
    assert "purchase" not in swap._get_replacement_words("bought")
    assert swap._get_replacement_words("zzxq") == []


@pytest.mark.skipif(not Path(downloads.SYSTEM_WORDNET).is_dir(), reason="needs wordnet-base")
def test_wordnet_is_read_from_nltks_archive_too(nltk_data, tmp_path, monkeypatch):
    (nltk_data / "corpora").mkdir()
    with zipfile.ZipFile(nltk_data / "corpora/wordnet.zip", "w") as archive:
        for file in Path(downloads.SYSTEM_WORDNET).glob("*.*"):
            archive.write(file, f"wordnet/{file.name}")
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    assert "movie" in swaps.wordnet.__wrapped__().synsets("film")[0].lemma_names()


def test_the_universal_sentence_encoder_is_read_from_tf_hubs_cache(tmp_path, monkeypatch):
    tensorflow = pytest.importorskip("tensorflow", reason="needs the `use` extra")

    class Lengths(tensorflow.Module):
        @tensorflow.function(input_signature=[tensorflow.TensorSpec([None], tensorflow.string)])
        def __call__(self, texts):
            return {"outputs": tensorflow.one_hot(tensorflow.strings.length(texts), 512)}

    monkeypatch.setenv("TFHUB_CACHE_DIR", str(tmp_path))
    assert not downloads.USE_MODEL.is_present()
    folder = tmp_path / hashlib.sha1(sentence_encoder.USE_HANDLE.encode()).hexdigest()
    tensorflow.saved_model.save(Lengths(), str(folder))
    assert downloads.USE_MODEL.is_present()
    assert sentence_encoder.SentenceEmbedder("use", "cpu")(["ab", "abc"]).argmax(1).tolist() == [
        2,
        3,
    ]


def test_without_tensorflow_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_hub", None)
    with pytest.raises(ResourceError, match="`use` extra"):
        downloads.downloads_for({"encoder": "use"})


def test_the_stopword_lists():
    assert len(swaps.read_stopwords("nltk")) == 179
    assert {"whereupon", "not"} <= swaps.read_stopwords("textfooler")
    assert "very" in swaps.read_stopwords("nltk") - swaps.read_stopwords("textfooler")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_synonym_file_loses_no_entry(tmp_path, encoding):
    path = tmp_path / "synonyms.json"
    path.write_text('{"Good": ["fine", " naïve"], "good": ["fine", "nice"]}', encoding)
    assert read_synonyms(path) == {"good": ["fine", "naïve", "nice"]}


@pytest.mark.parametrize(
    "content", ["", "[]", "{}", '{"good": "fine"}', '{"good": [1]}', "good,fine"]
)
def test_a_faulty_synonym_file_is_refused(tmp_path, content):
    (tmp_path / "synonyms.json").write_text(content)
    with pytest.raises(ResourceError, match="should look like"):
        read_synonyms(tmp_path / "synonyms.json")


@pytest.mark.slow
def test_importing_textattack_opens_no_connection_and_leaves_no_trace(tmp_path):
    """From a copy of the package that its group may write to, as under umask 002."""
    shutil.copytree(Path(downloads.__file__).parent.parent, tmp_path / "evaluators")
    for path in (tmp_path / "evaluators").rglob("*"):
        path.chmod(path.stat().st_mode | 0o020)
    script = (
        "import os, sys\n"
        "def refuse(event, arguments):\n"
        "    if event in ('socket.connect', 'socket.getaddrinfo'): os._exit(9)\n"
        "sys.addaudithook(refuse)\n"
        "before = os.environ.get('HF_HOME')\n"
        "from evaluators import PERTURBATIONS, Perturber\n"
        "Perturber().load(PERTURBATIONS['typo'](swap=1))\n"
        "assert 'textattack' not in sys.modules\n"
        "import evaluators.attacks.parts\n"
        "assert evaluators.__file__.startswith(os.getcwd())\n"
        "assert os.environ.get('HF_HOME') == before\n"
        "from textattack.constraints.pre_transformation import StopwordModification\n"
        "assert 'very' in StopwordModification().stopwords\n"
    )
    environment = os.environ | {"TA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, cwd=tmp_path, check=True)
    assert not (tmp_path / "post_install_check_3").exists()


def test_published_thresholds_hold_for_their_encoder_and_are_converted_for_another():
    from evaluators.attacks.parts.toolkit import Toolkit

    own, other = Toolkit(Resources(encoder="use"), "cpu"), Toolkit(Resources(), "cpu")
    assert own.converted(0.8, "angular") == 0.8
    # An angle of 36° has the cosine 0.809; 1 − 1.68 × 0.191 = 0.679 is that of 47.2°.
    assert other.converted(0.8, "angular") == pytest.approx(1 - 47.2 / 180, abs=1e-3)
    assert other.converted(0.94, "cosine") == 0.79
