"""The words that attacks leave alone."""

import ast
import inspect
import textwrap
from functools import cache

from textattack.attack_recipes import TextFoolerJin2019

from evaluators.attacks.word_lists import english_stopwords


@cache
def read(source: str) -> frozenset[str]:
    if source == "nltk":
        return english_stopwords()
    # TextFooler's list is a literal inside a function that downloads a gigabyte when called.
    function = ast.parse(textwrap.dedent(inspect.getsource(TextFoolerJin2019.build)))
    lists = [node for node in ast.walk(function) if isinstance(node, ast.List)]
    return frozenset(ast.literal_eval(max(lists, key=lambda node: len(node.elts))))
