import sys
from pathlib import Path

from orchestrator.cli import main

# `python -m` puts the current folder first, where a user's own `trainers` may be.
if Path(sys.path[0]) == Path.cwd() != Path(__file__).parent.parent:
    del sys.path[0]
main()
