"""Running a study: start what is ready, then plan again, until nothing is left."""

from collections.abc import Callable
from functools import partial

from orchestrator.common.progress import Progress
from orchestrator.execution.cluster import Cluster
from orchestrator.execution.driver import Driver
from orchestrator.execution.scheduler import Attempts
from orchestrator.models.pretrained import LocalFile, Pretrained
from orchestrator.models.shipping import check_nodes, ship
from orchestrator.planning.estimates import Costs
from orchestrator.planning.pending import PendingWork
from orchestrator.planning.record import save_record
from orchestrator.planning.study import Study


def run_rounds(
    study: Study,
    backlog: PendingWork,
    cluster: Cluster,
    progress: Progress,
    on_tick: Callable[[Study], None],
    newly_trained: set[str],
) -> Study:
    """The study as it stands at the end. A search takes a round per batch, an audit one more."""
    attempts, costs = Attempts(), Costs.read(study.out)
    if not cluster.is_private:
        check_nodes(study.store)
    try:
        while backlog:
            driver = Driver(study, backlog, progress, attempts, costs, partial(on_tick, study))
            save_record(study)  # only now, so that a refused run pins nothing
            if cluster.has_other_nodes:
                ship(
                    study.store,
                    [*study.inputs.of_type(Pretrained), *study.inputs.of_type(LocalFile)],
                )
            newly_trained.update(cell.key for cell in backlog.untrained)
            with progress:
                driver.run()
            study = study.refreshed()
            backlog = PendingWork.of(study, attempts.tried)
    finally:
        costs.save(study)
    return study
