"""Importing TextAttack without its downloads and its changes to the process."""

import importlib
import logging
import os
import sys
import warnings
from pathlib import Path
from unittest import mock

from evaluators.attacks.downloads import textattack_cache

NLTK_DATA = Path(__file__).parent.parent / "nltk_data"


def import_textattack() -> None:
    if "textattack" not in sys.modules:
        # These read their cache folders at import, which TextAttack redirects under TA_CACHE_DIR.
        for module in ("huggingface_hub.constants", "datasets"):
            importlib.import_module(module)
        import nltk

        marker = textattack_cache() / "post_install_check_3"
        was_marked = marker.exists()
        nltk.data.path.append(str(NLTK_DATA))
        with mock.patch.dict(os.environ), mock.patch("nltk.download"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            logging.disable(logging.INFO)
            try:
                importlib.import_module("textattack")
            finally:
                logging.disable(logging.NOTSET)
        if not was_marked:  # or TextAttack, used on its own later, would skip its downloads
            marker.unlink(missing_ok=True)
    sys.modules["textattack"].shared.logger.setLevel(logging.ERROR)
