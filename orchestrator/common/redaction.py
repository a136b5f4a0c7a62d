"""Keeping tokens and passwords out of messages, logs, MLflow and the report."""

import os
import re

HIDDEN = "***"
SECRET_NAME = re.compile(r"TOKEN$|SECRET|PASSWORD|API_KEY|ACCESS_KEY", re.IGNORECASE)
PATTERNS = re.compile(
    r"\bhf_[A-Za-z0-9]{20,}|(?<=Bearer )[\w.~+/=-]{8,}"
    r"|(?<=token=)[^&\s]+|(?<=password=)[^&\s]+|(?<=secret_key=)[^&\s]+|(?<=signature=)[^&\s]+",
    re.IGNORECASE,
)
SHORTEST_SECRET = 6  # a shorter value would also hide ordinary words


def without_secrets(text: str) -> str:
    text = PATTERNS.sub(HIDDEN, re.sub(r"(?<=://)[^/\s]*@", "", text))
    for name, value in os.environ.items():
        if len(value) >= SHORTEST_SECRET and SECRET_NAME.search(name):
            text = text.replace(value, HIDDEN)
    return text
