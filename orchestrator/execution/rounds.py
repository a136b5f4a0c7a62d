"""Running a study: start what is ready, then plan again, until nothing is left."""

from collections.abc import Callable
from functools import partial

from orchestrator.common.progress import Progress
from orchestrator.execution.driver import Driver
from orchestrator.execution.executor import Executor
from orchestrator.execution.gpu_needs import check_gpus
from orchestrator.execution.scheduler import Attempts
from orchestrator.planning.estimates import Costs
from orchestrator.planning.holding import hold_cells
from orchestrator.planning.pending import PendingWork
from orchestrator.planning.record import save_record
from orchestrator.planning.study import Study


def run_rounds(
    study: Study,
    pending: PendingWork,
    executor: Executor,
    progress: Progress,
    on_tick: Callable[[Study], None],
    newly_trained: set[str],
) -> Study:
    """The study as it stands at the end. A search takes a round per batch, an audit one more."""
    attempts, costs = Attempts(), Costs.read(study.out)
    executor.start(study)
    try:
        while pending:
            check_gpus(pending, executor.devices(), executor.capacity())
            driver = Driver(
                study, pending, executor, progress, attempts, costs, partial(on_tick, study)
            )
            save_record(study)  # only now, so that a refused run pins nothing
            hold_cells(study)
            if pending.has_lost_weights(study.store):
                pending = PendingWork.of(study, attempts.tried)
                continue
            executor.share_inputs(study)
            newly_trained.update(cell.key for cell in pending.untrained)
            with progress:
                driver.run()
            study = study.refreshed()
            pending = PendingWork.of(study, attempts.tried)
    finally:
        costs.save(study)
    executor.finish()
    return study
