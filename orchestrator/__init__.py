"""Run a grid of NLP robustness experiments: `orchestrator.run("grid.yaml").to_pandas()`."""

from typing import TYPE_CHECKING, Any

from orchestrator.common.errors import InputError, StorageError

if TYPE_CHECKING:
    from orchestrator.api import (
        attack,
        bundle,
        doctor,
        export,
        fetch,
        plan,
        prune,
        ratings,
        rebuild,
        run,
        sample,
        status,
        verify,
    )

__all__ = [
    "InputError",
    "StorageError",
    "attack",
    "bundle",
    "doctor",
    "export",
    "fetch",
    "plan",
    "prune",
    "ratings",
    "rebuild",
    "run",
    "sample",
    "status",
    "verify",
]


def __getattr__(name: str) -> Any:
    # Late, so that `orchestrator --help` does not wait for torch.
    if name in __all__:
        _refuse_shadowed_packages()
        from orchestrator import api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def _refuse_shadowed_packages() -> None:
    from importlib.util import find_spec
    from pathlib import Path

    for package in ("trainers", "evaluators", "search_spaces"):
        spec = find_spec(package)
        if spec and spec.origin != str(Path(__file__).parent.parent / package / "__init__.py"):
            found = spec.origin or next(iter(spec.submodule_search_locations or ()), package)
            raise InputError(
                f"{found} hides robustness-orchestrator's own `{package}` package. Rename it, "
                "start Python with -P, or use the `orchestrator` command."
            )
