"""Carrying a model's defences into its exported folder."""

import shutil
from pathlib import Path

from orchestrator.models.shipping import Locator
from orchestrator.models.units import ComponentRef, ModelRef

SCRIPT = "defended.py"
TEMPLATE = '''"""This model as it was scored: `load().logits(texts)`.

It needs robustness-orchestrator.
"""

import runpy
from pathlib import Path

from evaluators import DEFENCES, Victim
from trainers import Classifier

HERE = Path(__file__).parent


def load(device="cpu"):
    model = Classifier.load(HERE, max_length={max_length}, device=device)
{wrappers}    return model
'''


def write_defences(target: ModelRef, locator: Locator, folder: Path) -> str:
    """Returns a warning for the model's card, or nothing if the model has no defence."""
    if not target.defences:
        return ""
    wrappers = "".join(
        f"    model = Victim.defended(model, {_carried(defence, locator, folder, number)})\n"
        for number, defence in enumerate(target.defences, 1)
    )
    script = TEMPLATE.format(max_length=target.max_length, wrappers=wrappers)
    (folder / SCRIPT).write_text(script, encoding="utf-8")
    names = " and ".join(defence.name for defence in target.defences)
    return (
        f"Its results were measured behind {names}. transformers loads the weights without that, "
        f"and `load()` in {SCRIPT} gives the defended model."
    )


def _carried(defence: ComponentRef, locator: Locator, folder: Path, number: int) -> str:
    """Copies its plug-in and files, and returns the expression that makes the defence."""
    assert defence.component is not None
    place, instance = f"defence_{number}", defence.instance
    cls = f"DEFENCES[{defence.name!r}]"
    if plugin := defence.component.plugin:
        (folder / f"{place}.py").write_text(plugin.source, encoding="utf-8")
        cls = f'runpy.run_path(str(HERE / "{place}.py"))[{type(instance).__name__!r}]'
    given = instance.model_dump(mode="json", by_alias=True)
    settings = {name: repr(value) for name, value in given.items()}
    for name, path in locator.paths(defence.resources).items():
        copy = Path(place, name, Path(path).name)
        (folder / copy).parent.mkdir(parents=True)
        (shutil.copytree if Path(path).is_dir() else shutil.copyfile)(path, folder / copy)
        settings[name] = f"str(HERE / {str(copy)!r})"
    return f"{cls}(**{{{', '.join(f'{name!r}: {value}' for name, value in settings.items())}}})"
