"""Accuracy for each class."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from orchestrator.report.tables.table import GAP, Table, row_name
from orchestrator.results.groups import ComparisonGroup

MAX_CLASSES_SHOWN = 10


def class_tables(group: ComparisonGroup) -> Iterator[Table]:
    if group.task.writes:
        return
    rows = group.owners[group.clean].part.rows
    label_of = {row.id: row.label for row in rows.rows}
    labels = np.array([label_of[example_id] for example_id in rows.sampling_order])
    classes = sorted(name for name, _ in Counter(label_of.values()).most_common(MAX_CLASSES_SHOWN))
    columns = list(dict.fromkeys([group.clean, group.headline]))
    body = []
    for row in group.rows:
        body.append([row_name(group, row)])
        for column in columns:
            sample = group.sample(row, column)
            values = sample.per_example if sample else np.zeros(0)
            for of_class in (values[labels[: len(values)] == name] for name in classes):
                body[-1].append(f"{100 * of_class.mean():.1f}" if len(of_class) else GAP)
    which = "class" if len(classes) == len(set(labels)) else f"class, of the {len(classes)} largest"
    groups = ["", *(column.label for column in columns for _ in classes)]
    header = ["method", *classes * len(columns)]
    yield Table(f"Accuracy per {which}, %", header, body, groups=groups, in_terminal=False)
