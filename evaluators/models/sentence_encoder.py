"""Sentence embeddings, for the similarity constraint."""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from evaluators.models.layouts import frozen_layout_of
from evaluators.models.packed import PackedEncoder, Tokens
from evaluators.models.shared_model import SharedModel

USE = "use"
USE_HANDLE = "https://tfhub.dev/google/universal-sentence-encoder/3"  # as in TextAttack
CACHED_EMBEDDINGS = 30_000
PROBES = ["A short one", "and a rather longer sentence, to compare it with"]


class SentenceEmbedder:
    """A sentence-transformers folder or Hub id, or `use`. Only directions are meaningful."""

    def __init__(self, source: str, device: str) -> None:
        self.is_packed = False
        self._tokenise: Callable[[Sequence[str]], Sequence[Any]] = lambda texts: texts
        compute = _load_use() if source == USE else self._load_transformer(source, device)
        self.model: SharedModel[Any, np.ndarray] = SharedModel(
            # Copies, or one cached row would keep its whole batch alive.
            lambda inputs: [row.copy() for row in compute(inputs)],
            shareable=self.is_packed or device != "cpu",
            cache_size=CACHED_EMBEDDINGS,
        )

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        distinct = list(dict.fromkeys(texts))
        rows = dict(zip(distinct, self.model(self._tokenise(distinct)), strict=True))
        return np.stack([rows[text] for text in texts])

    def _load_transformer(self, source: str, device: str) -> Callable[[Any], np.ndarray]:
        from sentence_transformers import SentenceTransformer

        loading = {"use_safetensors": True, "use_kernels": False}
        library = SentenceTransformer(source, device=device, model_kwargs=loading)

        def tokenise(texts: Sequence[str]) -> list[Tokens]:
            encoded = library.tokenizer(
                [text.strip() for text in texts],
                truncation=True,
                max_length=library.max_seq_length,
                return_attention_mask=False,
                return_token_type_ids=False,
            )
            return [Tokens.of({"input_ids": ids}) for ids in encoded["input_ids"]]

        def encode(texts: Sequence[str]) -> np.ndarray:
            return library.encode(list(texts), show_progress_bar=False)

        body = getattr(library[0], "auto_model", None)
        if body is not None and (layout := frozen_layout_of(body)):
            packed, expected = PackedEncoder(body, layout), unit_rows(encode(PROBES))
            # Trying both poolings also catches prompts and extra layers, which match neither.
            for pool in (packed.mean_states, packed.first_states):
                found = unit_rows(_as_numpy(pool)(tokenise(PROBES)))
                if found.shape == expected.shape and np.allclose(found, expected, atol=1e-5):
                    self.is_packed, self._tokenise = True, tokenise
                    return _as_numpy(pool)
        return encode


def unit_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _as_numpy(pool: Callable[[Sequence[Tokens]], Tensor]) -> Callable[[Any], np.ndarray]:
    return lambda texts: pool(texts).cpu().numpy()


def use_folder() -> Path:
    """Where TensorFlow Hub keeps the model. Its own default is under TMPDIR, which workers do not
    share."""
    cache = Path(os.environ.get("TFHUB_CACHE_DIR") or "~/.cache/tfhub_modules").expanduser()
    return cache / hashlib.sha1(USE_HANDLE.encode()).hexdigest()


def fetch_use() -> None:
    import tensorflow_hub

    os.environ["TFHUB_CACHE_DIR"] = str(use_folder().parent)
    tensorflow_hub.resolve(USE_HANDLE)


def _load_use() -> Callable[[Sequence[str]], np.ndarray]:
    import tensorflow
    import tensorflow_hub

    tensorflow.config.set_visible_devices([], "GPU")  # it would take the victim's memory
    fetch_use()
    model = tensorflow_hub.load(USE_HANDLE)

    def encode(texts: Sequence[str]) -> np.ndarray:
        result = model(tensorflow.constant(list(texts)))
        return (result["outputs"] if isinstance(result, dict) else result).numpy()

    return encode
