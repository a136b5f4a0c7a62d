"""Whether a model suits a dataset and a cell, judged from its configuration alone."""

from collections.abc import Mapping, Sequence
from typing import Any

from evaluators.models.architectures import obstacle, quantisation_of, token_limit
from evaluators.models.prompts import named_columns
from evaluators.models.threshold import fewest_rows
from evaluators.protocols import ANSWERS
from orchestrator.common.errors import InputError, suggest
from orchestrator.common.keys import changed_settings
from orchestrator.data.dataset import Dataset
from orchestrator.data.tables import fold
from orchestrator.grid.cells import Cell
from orchestrator.models.heads import custom_class, is_classifier, match_classes, output_names
from orchestrator.models.units import Model, SourcedModel, ThresholdRef
from orchestrator.planning.automatic import decoding_of, tokens_read
from orchestrator.sources.base import ModelSource, Task, can_generate
from orchestrator.tasks import TaskSpec
from trainers.methods import Setup
from trainers.methods.base import reason_against
from trainers.stages import stage_sizes

CHOICE_PROMPT = "Question: {text}\n{choices}\nAnswer:"
WITHOUT_CHECKPOINTING = {"albert", "mobilebert", "mpnet", "squeezebert", "xlnet"}


def output_labels(cell: Cell, config: Mapping[str, Any], dataset: Dataset) -> tuple[str, ...]:
    """The dataset's class for each output. A trained head keeps its order where the names match."""
    entry = cell.model.value
    if not dataset.labels:
        return ()
    if isinstance(entry, ModelSource):
        if (
            matched := dataset.labels
            if dataset.has_choices
            else match_classes(entry.classes, dataset)
        ):
            return (*matched, entry.no_answer) if entry.no_answer else matched
        how = ": name the dataset's codes, in order, with `labels` in its entry"
        raise InputError(
            f"the classes of {cell.model.display} are {entry.classes}, and those of "
            f"{cell.dataset.display} are {list(dataset.labels)}. Give them the same names"
            f"{how if all(label.isdigit() for label in dataset.labels) else ''}."
        )
    is_sigmoid = is_classifier(config) and len(output_names(config)) == 1
    if is_sigmoid and not cell.trains and (matched := match_classes(entry.labels or (), dataset)):
        if len(matched) == 2:
            return matched
    elif is_classifier(config) and (
        matched := match_classes(_outputs(config, entry.labels), dataset)
    ):
        return matched
    if cell.trains and not entry.labels:
        return dataset.labels
    if name := custom_class(config):
        raise InputError(
            f"{cell.model.display} was saved by the class {name}, whose code does not come with "
            "it. Score it as a `function`. If that class computes just what transformers' own "
            "…ForSequenceClassification does, name that under `architectures` in its config.json."
        )
    if is_sigmoid:
        raise InputError(
            f"{cell.model.display} has a single output. If that is a sigmoid between two classes, "
            "give it `labels`, the class of a low output first; the data has "
            f"{list(dataset.labels)}. Otherwise score it as a `function`."
        )
    if not is_classifier(config):
        asked = ", or give it a `prompt` and `answers`" if can_generate(config) else ""
        raise InputError(
            f"{cell.model.display} has no trained classification head, so "
            + ("`labels` names nothing." if cell.trains else "`none` would score random weights.")
            + f" Train it with a method such as finetune{asked}."
        )
    raise InputError(
        f"the outputs of {cell.model.display} are named {output_names(config, entry.labels)}, and "
        f"the classes of {cell.dataset.display} are {list(dataset.labels)}. Give the class of each "
        "output, in order, with `labels` in the model's entry."
    )


def _outputs(config: Mapping[str, Any], given: Sequence[str] | None) -> list[str]:
    """No `labels` can mend a single output, so they get no message of their own there."""
    return output_names(config, given if len(output_names(config)) > 1 else None)


def prompted_columns(cell: Cell) -> list[str]:
    source = cell.model.value
    prompt = source.wording.get("prompt") if isinstance(source, ModelSource) else None
    return named_columns(prompt or cell.training.instruction or "")


def check_placeholders(cell: Cell, dataset: Dataset) -> None:
    for name in (name for name in prompted_columns(cell) if name not in dataset.fields):
        raise InputError(
            f"The prompt of {cell.model.display} has {{{name}}}, and {cell.dataset.display} has no "
            f"such column, or only as its answer. Correct the name, or to send the braces, put a "
            f"space inside them."
        )


def class_named(name: object, dataset: Dataset) -> str:
    if found := [label for label in dataset.labels if fold(label) == fold(str(name))]:
        return found[0]
    raise InputError(f"there is no class {name!r}. {suggest(str(name), dataset.labels)}")


def threshold_of(cell: Cell, model: Model, dataset: Dataset) -> ThresholdRef | None:
    if not (given := cell.model.value.threshold):
        return None
    if not dataset.labels or dataset.has_choices or getattr(model, "gives", "") == "labels":
        raise InputError(
            f"a `threshold` needs scores for classes, and {cell.model.display} has none."
        )
    label, rows = class_named(given.label, dataset), dataset.splits["validation"]
    if given.false_alarms is None:
        return ThresholdRef(label, given.at)
    count, needed = sum(own != label for own in rows.classes), fewest_rows(given.false_alarms)
    if count < needed:
        raise InputError(
            f"a threshold for {given.false_alarms:g} false alarms is chosen on at least {needed:,} "
            f"validation rows that are not {label!r}, and {cell.dataset.display} has {count:,}. "
            "Give it a larger validation split, or fix the threshold with `at`."
        )
    return ThresholdRef(label, None, given.false_alarms, rows.digest)


def check_transfer(
    name: str, dataset: Dataset, other_name: str, other: Dataset, key: str = "transfer_to"
) -> None:
    cure = f"Set `{key}` for each dataset under `overrides`."
    if (
        len(
            {
                (own.output, own.is_pairs, *sorted(set(own.fields) - {ANSWERS}))
                for own in (dataset, other)
            }
        )
        > 1
    ):
        raise InputError(f"{name} and {other_name} do not have the same kind of rows. {cure}")
    if unknown := set(map(fold, other.labels)) - set(map(fold, dataset.labels)):
        raise InputError(
            f"{other_name} has the class {min(unknown)!r}, and those of {name} are "
            f"{list(dataset.labels)}. Name its codes with `labels`. {cure}"
        )


def check_fit(cell: Cell, pretrained: Model, dataset: Dataset, task: TaskSpec) -> None:
    if cell.defence and task.writes:
        raise InputError(
            f"a defence wraps a classifier, and {cell.dataset.display} has summaries. `exclude` "
            "the pair."
        )
    if cell.trains and not dataset.has_references:
        raise InputError(f"{cell.dataset.display} has no references to train on. Use `none`.")
    if dataset.has_choices and not isinstance(pretrained, SourcedModel):
        raise InputError(
            f"{cell.dataset.display} is multiple choice, which takes a function, an endpoint or a "
            f"model with a `prompt`, such as {CHOICE_PROMPT!r}. None of them is trained."
        )
    if cell.defence and cell.defence.instance.certifies and set(dataset.fields):
        raise InputError(f"{cell.defence.name} takes no row with choices or further columns.")
    if isinstance(pretrained, SourcedModel):
        _check_source(cell, pretrained.entry, dataset)
        return
    if pretrained.base and cell.trains:
        raise InputError(
            f"{cell.model.display} is an adapter, which only `none` can score. To train on it, "
            "merge it into its model first; or `exclude` the pair."
        )
    config = pretrained.config
    training, model, kind = cell.training, cell.model.display, config.get("model_type", "")
    if reason := obstacle(kind, cell.trains):
        cure = "`exclude` the pair" if cell.trains else "Score it as a `function` instead"
        raise InputError(f"{model} is of the type {kind}, which {reason}. {cure}.")
    if cell.trains and (method := quantisation_of(config)):
        raise InputError(
            f"{model} is quantised with {method}, and cannot be trained. Use its unquantised "
            "weights, or `exclude` the pair."
        )
    if (limit := token_limit(config)) and limit < (training.max_length or 0):
        raise InputError(
            f"training.max_length is {training.max_length}, but {model} reads at most {limit} "
            f"tokens."
        )
    if task.writes:
        _check_generator(cell, config, dataset)
    if training.gradient_checkpointing and kind in WITHOUT_CHECKPOINTING:
        raise InputError(f"{model} does not support training.gradient_checkpointing. Turn it off.")
    rows = min(stage_sizes(len(dataset.splits["train"]), training)) if cell.trains else 1
    training = training.model_copy(update={"max_length": tokens_read(cell, dataset, config)})
    setup = Setup(training.for_task(task.trainer.name), config, rows, task.trainer.name)
    workers = cell.resources.workers if cell.trains else 1
    if reason := reason_against(cell.method.value.instance, setup, workers):
        raise InputError(
            f"{cell.method.display} cannot run with {model} on {cell.dataset.display}: {reason}"
        )


def _check_source(cell: Cell, source: ModelSource, dataset: Dataset) -> None:
    model, settings = cell.model.display, cell.scoring.settings
    if cell.trains:
        raise InputError(
            f"{model} is a model that only the method `none` can score. `exclude` it for "
            f"{cell.method.display}."
            + (
                " A model that trains takes its prompt as training.instruction."
                * (not dataset.labels)
            )
        )
    generation = [*changed_settings(settings.decoding, "decoding.")]
    generation += ["training.instruction"] if cell.training.instruction else []
    generation += ["attention_shift"] if settings.attention_shift else []
    source.check(
        Task(
            model,
            cell.dataset.display,
            dataset.labels,
            dataset.is_pairs,
            generation,
            dataset.has_choices,
        )
    )


def _check_generator(cell: Cell, config: Mapping[str, Any], dataset: Dataset) -> None:
    has_encoder = config.get("is_encoder_decoder")
    if not can_generate(config):
        raise InputError(
            f"{cell.dataset.display} has summaries, and {cell.model.display} cannot generate text. "
            "Use an encoder-decoder or a decoder-only model, or `exclude` the pair."
        )
    trained = cell.training.max_target_length if cell.trains else 0
    summary = max(trained or 0, decoding_of(cell, dataset, config).longest)
    needed = summary + (1 if has_encoder else cell.training.max_length or 1)
    if (limit := token_limit(config, "decoder")) and limit < needed:
        raise InputError(
            f"{cell.model.display} has {limit} positions, and its decoder would need {needed}. "
            "Lower training.max_length, training.max_target_length or decoding.max_new_tokens."
        )
