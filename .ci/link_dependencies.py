"""Link a project's dependencies, and nothing else, from this environment into another.

Usage: link_dependencies.py PYPROJECT SITE_PACKAGES. That takes seconds where installing takes
minutes, and an import that only a development package satisfies still fails there.
"""

import sys
import tomllib
from importlib.metadata import distribution
from pathlib import Path

from packaging.requirements import Requirement

project, site_packages = map(Path, sys.argv[1:])
pending = list(map(Requirement, tomllib.loads(project.read_text())["project"]["dependencies"]))
seen = set()
while pending:
    if (requirement := pending.pop()).name == "flair":  # constraints.txt leaves it out
        continue
    installed, extras = distribution(requirement.name), frozenset({"", *requirement.extras})
    if (installed.name, extras) in seen:
        continue
    seen.add((installed.name, extras))
    for needed in map(Requirement, installed.requires or ()):
        if not needed.marker or any(needed.marker.evaluate({"extra": name}) for name in extras):
            pending.append(needed)
    for name in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
        if not (link := site_packages / name).is_symlink():
            link.symlink_to(installed.locate_file(name))
