"""Tables whose rows are nested, as chat logs and annotation tools write them."""

from typing import Any

from orchestrator.common.errors import InputError
from orchestrator.data.tables import LABEL_COLUMNS, TARGET_COLUMNS, Table, fold, holds_classes
from orchestrator.grid.schema import DatasetEntry

CHAT_COLUMNS = ("messages", "conversations", "conversation")
ROLES = {
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "gpt": "assistant",
    "model": "assistant",
}
PRODIGY_ANSWERS = ("accept", "reject", "ignore")


def flattened(table: Table, entry: DatasetEntry) -> Table:
    """With a column for the text and one for the answer, and for each dotted name in the entry."""
    columns = table.columns
    for name in entry.named_columns:
        if isinstance(name, str) and name not in columns and name.partition(".")[0] in columns:
            head, *path = name.split(".")
            columns[name] = [_at(value, path) for value in columns[head]]
    answer = entry.label if entry.target is None else entry.target
    usual = (*LABEL_COLUMNS, *TARGET_COLUMNS)
    has_answer = answer in columns if answer is not None else any(fold(c) in usual for c in columns)
    chats = [name for name in CHAT_COLUMNS if _all_are(columns.get(name), list)]
    is_judged = all(value in PRODIGY_ANSWERS for value in columns.get("answer", [None]))
    if chats and not has_answer:
        _read_chats(table, chats[0], entry)
    elif _all_are(columns.get("data"), dict) and "annotations" in columns and not has_answer:
        _read_label_studio(table, entry)
    elif is_judged and answer != "answer" and {"label", "accept"} & columns.keys():
        _read_prodigy(table)
    return table


def _at(value: Any, path: list[str]) -> Any:
    for step in path:
        if isinstance(value, list) and step.isdecimal():
            value = value[int(step)] if int(step) < len(value) else None
        else:
            value = value.get(step) if isinstance(value, dict) else None
    return value


def _all_are(values: list[Any] | None, kind: type) -> bool:
    return bool(values) and all(isinstance(value, kind) for value in values or ())


def _read_chats(table: Table, column: str, entry: DatasetEntry) -> None:
    """OpenAI's format and ShareGPT's. The user's turn is the text, and the reply the answer."""
    texts, replies, has_system = [], [], False
    for row, chat in enumerate(table.columns[column]):
        turns = [(_at(t, ["role"]) or _at(t, ["from"]), _content(t)) for t in chat]
        spoken = [
            (ROLES.get(str(r)), text) for r, text in turns if r not in ("system", "developer")
        ]
        if [role for role, _ in spoken] != ["user", "assistant"]:
            raise InputError(
                f"{table.place(row)}: a chat should have one turn of the user and one reply. For "
                f"other chats, name the nested fields, as in text: {column}.0.content."
            )
        has_system |= len(spoken) < len(turns)
        texts.append(spoken[0][1])
        replies.append(spoken[1][1])
    are_classes = entry.target is None and (entry.label or entry.labels or holds_classes(replies))
    table.columns = {"text": texts, "label" if are_classes else "target": replies}
    table.notes.append(
        f"{table.source}: took the user's turn as the text, and the reply as the "
        f"{'label' if are_classes else 'target'}{'; system messages are left out' * has_system}."
    )


def _content(turn: Any) -> Any:
    content = _at(turn, ["content"])
    if isinstance(content, list) and all(isinstance(_at(p, ["text"]), str) for p in content):
        return "".join(part["text"] for part in content)
    return _at(turn, ["value"]) if content is None else content


def _read_label_studio(table: Table, entry: DatasetEntry) -> None:
    """A task without an annotation gets an empty label, which `drop_labels` can leave out."""
    data, tasks = table.columns["data"], [*map(_annotated, table.columns["annotations"])]
    questions = dict.fromkeys(name for task in tasks for name in task)
    fields = dict.fromkeys(name for values in data for name in values)
    named = {name: own for name, own in table.columns.items() if name in entry.named_columns}
    table.columns = named | {name: [values.get(name) for values in data] for name in fields}
    wanted = entry.label if entry.target is None else entry.target
    if wanted in table.columns and wanted not in questions and wanted != "label":
        return
    if wanted not in questions and len(questions) != 1:
        raise InputError(
            f"{table.source} is from Label Studio, and its annotations answer "
            f"{', '.join(questions) or 'no choice or text'}. Name one with `label` or `target`."
        )
    question = str(wanted if wanted in questions else next(iter(questions)))
    answers = [task.get(question, {""}) for task in tasks]
    for row, given in enumerate(answers):
        if len(given) > 1 and "" not in (entry.drop_labels or ()):
            raise InputError(
                f"{table.place(row)}: its annotations in Label Studio give {sorted(given)}. Mark "
                "one as the ground truth, or leave such rows out with drop_labels: ['']."
            )
    table.columns[str(wanted or "label")] = [min(own) if len(own) == 1 else "" for own in answers]


def _annotated(annotations: Any) -> dict[str, set[str]]:
    """For each question, the answers that were given. One that is marked as the truth outranks."""
    done = [a for a in annotations or () if isinstance(a, dict) and not a.get("was_cancelled")]
    found: dict[str, set[str]] = {}
    for annotation in [a for a in done if a.get("ground_truth")] or done:
        for result in annotation.get("result") or ():
            key = {"choices": "choices", "textarea": "text"}.get(_at(result, ["type"]))
            if key and isinstance(given := _at(result, ["value", key]), list) and given:
                found.setdefault(str(result.get("from_name")), set()).update(map(str, given))
    return found


def _read_prodigy(table: Table) -> None:
    """Its `label` is only a suggestion, and its `answer` says whether that was right."""
    answers = table.columns.pop("answer")
    kept = ["accept"]
    if _all_are(chosen := table.columns.pop("accept", None), list):
        table.columns["label"] = [own[0] if len(own) == 1 else own or "" for own in chosen or ()]
    elif len(labels := set(map(str, table.columns.get("label", ())))) == 1:
        kept, label = ["accept", "reject"], labels.pop()
        table.columns["label"] = [label if own == "accept" else f"not {label}" for own in answers]
        table.notes.append(f"{table.source}: its rejected rows are the class 'not {label}'.")
    rows = [row for row, answer in enumerate(answers) if answer in kept]
    if len(rows) < len(answers):
        table.notes.append(
            f"{table.source}: left out {len(answers) - len(rows):,} row(s) that were rejected or "
            "ignored, since they are no examples of their label."
        )
        table.keep(rows)
