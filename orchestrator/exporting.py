"""A cell's model as a plain Hugging Face folder, with a card of its results."""

import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evaluators.models.loading import merged
from orchestrator.common.errors import InputError, first_line, suggest
from orchestrator.common.escaping import markdown
from orchestrator.grid.cells import settings_json
from orchestrator.models.loading import LoadedTargets
from orchestrator.models.pretrained import Pretrained
from orchestrator.models.shipping import Locator
from orchestrator.models.units import ComponentRef, ModelRef
from orchestrator.planning.automatic import decoding_of
from orchestrator.planning.names import cell_names, method_names
from orchestrator.planning.scores import Scores
from orchestrator.report.formats.text import table_lines
from orchestrator.report.scoring import StudyResults, metric_groups
from orchestrator.report.tables.table import Table
from orchestrator.results.groups import ComparisonGroup, GroupRow
from orchestrator.results.ranking import rank
from orchestrator.results.statistics import ALPHA, against_first
from trainers import Decoding, TrainingError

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


def choose(results: StudyResults, wanted: Mapping[str, Any]) -> tuple[Scores, str]:
    """The cell that `wanted` picks, or the best of those that it allows, and how it was chosen."""
    methods = method_names(results.study.cells)

    def names(scores: Scores) -> dict[str, set[str]]:
        cell, key = scores.planned.cell, scores.planned.key
        return {
            "dataset": {cell.dataset.display},
            "model": {cell.model.display},
            "method": {cell.method.display, methods[scores.planned]},
            "seed": {str(cell.seed)},
            "cell": {key, key[:8]},
        }

    allowed = results.cells
    for axis, name in ((axis, str(name)) for axis, name in wanted.items() if name is not None):
        known = sorted({own for scores in allowed for own in names(scores)[axis]})
        if not (allowed := [scores for scores in allowed if name in names(scores)[axis]]):
            raise InputError(f"No cell has the {axis} {name!r}. {suggest(name, known)}")
    if not (allowed := [scores for scores in allowed if scores.planned.targets(scores.trained)]):
        raise InputError("No such cell has been trained yet. See `orchestrator status`.")
    if len(datasets := {scores.planned.cell.dataset.display for scores in allowed}) > 1:
        raise InputError(
            f"Datasets cannot be compared. Choose with --dataset: {', '.join(sorted(datasets))}."
        )

    rows = {
        row.cells[0]: (group, row)
        for group in results.groups
        for row in group.rows
        if not group.is_transfer and set(row.cells) & set(allowed)
    }
    how, candidates = "It was chosen by name.", allowed
    if len(rows) > 1:
        row, how = _highest(list(rows.values()))
        candidates = [scores for scores in row.cells if scores in allowed]
    elif len({scores.planned.key for scores in allowed}) > 1:
        how = "Its method was the only candidate."
    if len({scores.planned.key for scores in candidates}) > 1:
        how += " Its seed was chosen on the validation split."
    return max(candidates, key=_validation_score), how


def export_cell(results: StudyResults, scores: Scores, how: str, destination: Path) -> str:
    """Returns what the user must know about the folder, if anything."""
    if not isinstance(scores.planned.untrained.model, Pretrained):
        raise InputError(
            f"{scores.planned.cell.model.display} has no weights of ours to export. Choose another "
            "with --model."
        )
    if scores.trained and not scores.trained.has_weights:
        raise InputError(
            f"The weights of {cell_names(results.study.cells)[scores.planned]} have been removed. "
            "`orchestrator run GRID --restore-weights` trains it again."
        )
    if destination.exists() and (destination.is_file() or any(destination.iterdir())):
        raise InputError(f"{destination} exists and is not empty. Choose another with --to.")
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    target, targets = (
        scores.planned.targets(scores.trained)[0],
        LoadedTargets(results.study.store, "cpu"),
    )
    partial = destination.with_name(f".{destination.name}-{uuid.uuid4().hex[:8]}")
    try:
        if not scores.planned.task.writes:
            classifier: Any = targets.victim(target.undefended).classifier
            model, tokenizer = _merged(classifier.model), classifier.tokenizer
            model.config.id2label = dict(enumerate(target.labels))
            model.config.label2id = {label: index for index, label in enumerate(target.labels)}
            model.config.problem_type = "single_label_classification"
            usage = "It is a `text-classification` pipeline; pass `truncation=True`."
        else:
            decoding = decoding_of(scores.planned.cell, scores.planned.dataset, target.model.config)
            summariser = targets.summariser(target, decoding)
            model, prompter = _merged(summariser.model), summariser.prompter
            tokenizer = prompter.tokenizer
            kind = "text-generation" if prompter.is_causal else "summarization"
            _set_decoding(model, decoding, prompter.instruction, kind)
            head = "AutoModelForCausalLM" if prompter.is_causal else "AutoModelForSeq2SeqLM"
            prompt = markdown(prompter.instruction)
            usage = f"Load it with `{head}`, and call `generate`. Its prompt: {prompt}"
            if prompter.is_causal and decoding.no_repeat_ngram:
                usage += (
                    f"\n\nIt was scored with `no_repeat_ngram: {decoding.no_repeat_ngram}`, which "
                    "is not set here: transformers would also forbid it to quote its prompt."
                )
        tokenizer.model_max_length = target.max_length
        model.save_pretrained(partial)
        tokenizer.save_pretrained(partial)
        caveat = write_defences(target, targets.resources, partial)
        card = _card(results, scores, how, f"{usage}\n\n{caveat}".strip())
        (partial / "README.md").write_text(card, encoding="utf-8")
        for weights in partial.glob("*.safetensors"):  # written for their owner alone
            shutil.copymode(partial / "README.md", weights)
        targets.check_inputs(target.undefended)
        partial.replace(destination)
    except (OSError, TrainingError) as error:
        raise InputError(f"Cannot export to {destination}: {first_line(error)}") from None
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return caveat


def _highest(rows: list[tuple[ComparisonGroup, GroupRow]]) -> tuple[GroupRow, str]:
    """The row that leads by the verdict's column, and what the card may say of that."""
    rankings = {group: rank(group, group.headline) for group, _ in rows}
    ranked = {row: group for group, row in rows if row in rankings[group].ranked}
    if not ranked:
        raise InputError(
            "There is no best cell: each is unfinished, collapsed, trivial, missed by its "
            "attack or below the clean floor. Name one with --method, --model and --seed."
        )
    tests = {(g.headline, g.threats(row, g.headline)) for g, row in rows if g in ranked.values()}
    if len(tests) > 1:
        raise InputError(
            "The candidates were scored in different ways, so none is the best. Choose one with "
            "--model and --method."
        )
    samples = {row: rankings[group].samples[row] for row, group in ranked.items()}
    order = sorted(ranked, key=lambda row: -samples[row].mean)
    rivals = order[1:]
    if all(sample.has_known_spread for sample in samples.values()):
        p_values = against_first([samples[row] for row in order])
        rivals = [row for row, p in zip(rivals, p_values, strict=True) if p >= ALPHA]
    # A masked row is taken only if every honest one is significantly below it.
    honest = (row for row in (order[0], *rivals) if not ranked[row].has_flag(row, "masked"))
    row, label = next(honest, order[0]), ranked[order[0]].headline.label
    if len(order) == 1:
        return row, f"Of {len(rows)} candidates it was the only one that could be ranked."
    how = f"Of {len(rows)} candidates it had the best {label} score on the test split"
    if rivals:
        how = (
            f"No single winner: of {len(rows)} candidates it is not shown to be better than "
            f"{len(rivals)} other(s). It was taken for its {label} score on the test split"
        )
    return row, f"{how}, which makes that score a little optimistic."


def _validation_score(scores: Scores) -> tuple[float, float]:
    if not scores.trained:
        return 0, 0
    epoch = scores.trained.epoch_of(next(iter(scores.trained.checkpoints)))
    return 0 if scores.planned.task.writes else epoch["validation_accuracy"], -epoch[
        "validation_loss"
    ]


def _merged(model: Any) -> Any:
    from peft import PeftModel

    if isinstance(model, PeftModel) and hasattr(model.base_model, "merge_and_unload"):
        model = merged(model)
    if isinstance(model, PeftModel):
        raise InputError("These adapters cannot be merged into their model. Use them with peft.")
    return model


def _set_decoding(model: Any, decoding: Decoding, instruction: str, kind: str) -> None:
    """As it was scored, for both `generate` and a pipeline of this kind."""
    settings = {
        "do_sample": False,
        "temperature": 1.0,
        "num_beams": decoding.beams,
        "max_new_tokens": decoding.longest,
        "min_new_tokens": decoding.min_new_tokens,
        **decoding.beam_settings(),
    }
    if model.config.is_encoder_decoder:
        settings["no_repeat_ngram_size"] = decoding.no_repeat_ngram
        model.config.prefix = instruction.partition("{text}")[0]
    model.generation_config.update(**settings)
    # A pipeline's own defaults (four beams, or sampling) yield to these alone.
    model.config.task_specific_params = {kind: settings}
    model.config.use_cache = True


def _card(results: StudyResults, scores: Scores, how: str, usage: str) -> str:
    planned, cell = scores.planned, scores.planned.cell
    model = planned.untrained.model
    rows = [
        [
            dataset,
            split,
            f"{name} {settings_json(settings) if settings else ''}".strip(),
            metric,
            f"{value:.4g}",
        ]
        for dataset, split, name, settings, metrics in metric_groups(scores)
        for metric, value in metrics.items()
    ]
    table = Table("", ["dataset", "split", "evaluation", "metric", "value"], rows, name_columns=4)
    facts = [
        f"{cell.method.display} on {cell.dataset.display}, from {cell.model.display} "
        f"({model.identity}), seed {cell.seed}, in the study {results.name}. {how}",
        f"Settings that differ from the defaults: {settings_json(cell.settings)}. It reads "
        f"{planned.untrained.max_length} tokens.",
    ]
    if scores.trained and len(scores.trained.checkpoints) > 1:
        facts.append(
            "These are its best epoch's weights; the results are means over the kept epochs."
        )
    lines = ["---", "library_name: transformers"]
    lines += [f"base_model: {model.source}"] if model.revision else []
    lines += ["---", "", f"# {markdown(cell_names(results.study.cells)[planned])}", ""]
    lines += [line for fact in facts for line in (markdown(fact), "")]
    lines += [usage, "", "## StudyResults", "", *table_lines(table), ""]
    lines += [f"- **{flag.name}**: {markdown(flag.message)}" for flag in scores.flags]
    return "\n".join(lines) + "\n"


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
