"""Setting environment variables for a while."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def environment(variables: Mapping[str, str], restore_all: bool = True) -> Iterator[None]:
    """Set environment variables for the block. Without `restore_all`, others that it sets stay."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in {*before, *os.environ} if restore_all else variables:
            if name in before:
                os.environ[name] = before[name]
            else:
                os.environ.pop(name, None)
