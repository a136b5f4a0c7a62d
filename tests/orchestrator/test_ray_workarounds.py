"""These fail when Ray changes what we lean on. None starts Ray."""

import inspect
from types import SimpleNamespace

import pytest

from orchestrator.execution import ray_workarounds

pytestmark = pytest.mark.slow


def test_tune_still_reports_a_failed_task_where_we_intercept_it(monkeypatch):
    from ray.air.execution._internal.actor_manager import RayActorManager
    from ray.exceptions import OutOfMemoryError, RayActorError

    handle, seen = RayActorManager._actor_task_failed, []
    assert list(inspect.signature(handle).parameters)[1:] == ["tracked_actor_task", "exception"]
    monkeypatch.setattr(RayActorManager, "_actor_task_failed", lambda *a: seen.append(type(a[2])))
    with ray_workarounds.kills_as_losses():
        for error in (OutOfMemoryError("full"), KeyError()):
            RayActorManager._actor_task_failed(None, None, error)
    assert seen == [RayActorError, KeyError]


def test_a_trial_still_shows_its_actor_and_its_error():
    from ray.tune.experiment.trial import Trial, _TemporaryTrialState

    assert ray_workarounds.actor_of(SimpleNamespace(temporary_state=_TemporaryTrialState())) is None
    assert isinstance(Trial.pickled_error_file, property)


def test_ray_still_has_its_switch_for_loopback_and_its_token_loader():
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader

    with ray_workarounds.loopback_only():
        assert ray_constants.ENABLE_RAY_CLUSTER is False
    assert {"has_token", "reset_cache", "get_raw_token"} <= set(dir(AuthenticationTokenLoader))
