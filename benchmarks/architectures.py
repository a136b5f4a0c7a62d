"""Every architecture that transformers lists for classifying or writing, at toy size.

Each must train, reload and give transformers' own output in any batch, or be refused at planning.
"""

import argparse
import re
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from benchmarks.common import set_up
from evaluators import PromptedClassifier
from evaluators.models.architectures import token_limit
from orchestrator.api import plan
from orchestrator.common.errors import InputError, first_line
from orchestrator.running import prepare
from trainers import (
    ClassificationTask,
    Classifier,
    Decoding,
    SummarisationTask,
    Summariser,
    TrainingSettings,
    methods,
)
from trainers.settings import CLASSIFICATION, SUMMARISATION
from trainers.stepper import Stepper
from trainers.testing.toys import LABELS, toy_documents, toy_examples, toy_model

POSITIONS = 64
PROMPTED = "prompted"
SIZES = {
    32: "hidden_size d_model dim n_embd emb_dim embedding_size d_embed word_embed_proj_dim "
    "intermediate_size ffn_dim d_ff dff d_inner n_inner hidden_dim encoder_ffn_dim decoder_ffn_dim "
    "moe_intermediate_size shared_expert_intermediate_size ffn_hidden_size pooler_hidden_size "
    "input_embedding_size output_embedding_size true_hidden_size intra_bottleneck_size "
    "entity_emb_size entity_vocab_size feed_forward_size kv_lora_rank q_lora_rank",
    16: "head_dim d_head d_kv kv_channels attention_head_size v_head_dim",
    8: "rotary_dim qk_rope_head_dim qk_nope_head_dim attention_window",
    2: "num_hidden_layers n_layer n_layers num_layers num_decoder_layers num_encoder_layers "
    "encoder_layers decoder_layers num_attention_heads n_head n_heads num_heads "
    "num_key_value_heads encoder_attention_heads decoder_attention_heads num_experts "
    "num_local_experts n_routed_experts num_experts_per_tok num_encoder_attention_heads "
    "num_decoder_attention_heads",
    POSITIONS: "max_position_embeddings n_positions max_encoder_position_embeddings "
    "max_decoder_position_embeddings max_seq_len",
}
ONE_GROUP = {"n_group": 1, "topk_group": 1}
MAMBA_HEADS = {"mamba_n_heads": 4, "mamba_d_head": 16, "mamba_chunk_size": 8}
PARTICULAR: dict[str, dict[str, Any]] = {
    "deepseek_v2": ONE_GROUP | {"head_dim": 8},
    "deepseek_v3": ONE_GROUP | {"head_dim": 8},
    "funnel": {"block_sizes": [1, 1, 1], "architectures": ["FunnelBaseModel"]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "jamba": {"use_mamba_kernels": False, "attn_layer_offset": 1, "attn_layer_period": 2},
    "layoutlm": {"max_2d_position_embeddings": 8},
    "jetmoe": {"num_key_value_heads": 1},
    "nystromformer": {"num_landmarks": 64, "segment_means_seq_len": 64},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"use_mamba_kernels": False, "num_hidden_layers": 4, "attn_layer_offset": 0}
    | {"attention_hidden_size": 64, "attention_head_dim": 32},
    "zamba2": {"layers_block_type": ["mamba", "hybrid"], "chunk_size": 8, "mamba_d_state": 8}
    | {"attention_hidden_size": 64, "attention_head_dim": 32, "mamba_headdim": 8},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 4, "n_groups": 1, "chunk_size": 8},
    "bamba": MAMBA_HEADS | {"attn_layer_indices": [1]},
    "granitemoehybrid": MAMBA_HEADS | {"layer_types": ["mamba", "attention"]},
    "recurrent_gemma": {"num_hidden_layers": 3, "lru_width": 32},
    "gemma4_text": {"hidden_size_per_layer_input": 8, "global_head_dim": 16},
    "qwen3_next": {"layer_types": ["linear_attention", "full_attention"]}
    | {"linear_key_head_dim": 8, "linear_value_head_dim": 8},
}
"""What the sizes above do not settle."""
LISTS = {
    CLASSIFICATION: modeling_auto.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES,
    SUMMARISATION: modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    PROMPTED: modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
}
HEADS = {CLASSIFICATION: "SequenceClassification", SUMMARISATION: "Seq2SeqLM", PROMPTED: "CausalLM"}
ASKED = "the old door was {text} , the sky is"
ANSWERS = {"red": "red", "green": "very old green", "blue": "quite blue"}
REASON = r"(?:, which|, and it|\bit(?= fails)|(?= cannot write)) ([^.,]+)"
NO_TOY = "it cannot be built at toy size"
MAX_WEIGHTS = 20_000_000


def toy_settings(default: dict[str, Any], tokenizer: Any) -> dict[str, Any]:
    sizes = {name: size for size, names in SIZES.items() for name in names.split()}
    settings: dict[str, Any] = {name: size for name, size in sizes.items() if name in default}
    if kinds := list(dict.fromkeys(default.get("layer_types") or ())):  # one layer of each kind
        settings |= {"layer_types": (kinds * 2)[:2] if len(kinds) < 2 else kinds}
        settings["num_hidden_layers"] = len(settings["layer_types"])
    settings |= {name: len(tokenizer) for name in default if "vocab_size" in name}
    tokens: dict[str, Any] = {
        "pad_token_id": 1,
        "bos_token_id": 0,
        "eos_token_id": 2,
        "sep_token_id": 2,
    }
    tokens |= {"decoder_start_token_id": 2, "pad_index": 1, "forced_eos_token_id": None}
    spreads = {"initializer_range": 0.2, "init_std": 0.2}
    settings |= {name: value for name, value in (tokens | spreads).items() if name in default}
    parts = ("text_config", "vision_config", "encoder", "decoder")
    return settings | {
        name: toy_settings(default[name], tokenizer)
        for name in parts
        if isinstance(default.get(name), dict)
    }


def save_toy(kind: str, task: str, folder: Path, **more: Any) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(toy_model("roberta"))
    particular = PARTICULAR.get(kind, {})
    if kind == "encoder-decoder":
        side = transformers.BertConfig().to_dict()
        side |= toy_settings(side, tokenizer)
        decoder = side | {"is_decoder": True, "add_cross_attention": True}
        settings = {"encoder": side, "decoder": decoder}
        settings |= {"decoder_start_token_id": 0, "pad_token_id": 1}
    else:
        default = transformers.AutoConfig.for_model(kind).to_dict()
        settings = toy_settings(default, tokenizer) | particular
        if task == PROMPTED and "is_decoder" in default:
            settings["is_decoder"] = True
        if default.get("is_encoder_decoder"):  # transformers 5 has no default for T5's
            settings.setdefault("decoder_start_token_id", 2)
    config = transformers.AutoConfig.for_model(kind, **settings | more)
    auto = getattr(transformers, f"AutoModelFor{HEADS[task]}")
    with torch.device("meta"):
        if auto.from_config(config).num_parameters() > MAX_WEIGHTS:
            raise ValueError("it has no toy size")
    torch.manual_seed(0)
    (model := auto.from_config(config).eval()).save_pretrained(folder)
    if task == PROMPTED:  # some need sizes that fit each other, and fail only when they run
        model.generate(torch.tensor([[5, 6, 7]]), max_new_tokens=2, min_new_tokens=2)
    tokenizer.save_pretrained(folder)


def refusal(folder: Path, task: str, method: str, is_built: bool = True) -> str | None:
    """What planning says against this model and method."""
    examples = toy_documents() if task == SUMMARISATION else toy_examples()
    header = "text\tsummary" if task == SUMMARISATION else "text\tlabel"
    (data := folder / "data.tsv").write_text(
        "\n".join([header, *(f"{e.text}\t{e.label}" for e in examples)])
    )
    answers = {str(code): answer for code, answer in enumerate(ANSWERS.values())}
    asked = {"prompt": ASKED, "answers": answers} if task == PROMPTED else {}
    grid = {
        "models": [{"path": str(folder), "as": "it"} | asked],
        "datasets": [str(data)],
        "methods": [method],
        "training": {"max_length": 32},
    }
    if task == SUMMARISATION:
        grid["training"] = {"max_length": 32, "max_target_length": 32}
        grid["evaluation"] = {"decoding": {"max_new_tokens": 4}}
    try:
        (plan if is_built else prepare)(grid, folder / "out")
    except InputError as error:
        return str(error)
    return None


def check_classifier(folder: Path, trained: list[methods.Method]) -> None:
    settings = TrainingSettings(batch_size=4, precision="fp32", max_length=32)
    task, examples = ClassificationTask.load(folder, LABELS, settings), toy_examples(6)
    for method in trained:
        stepper = Stepper(task, method, settings, examples)
        stepper.step(next(stepper.epoch(1)))
    task.save(saved := folder / "trained")
    theirs = transformers.AutoModelForSequenceClassification.from_pretrained(saved)
    limit = min(token_limit(theirs.config.to_dict()) or POSITIONS, POSITIONS)
    ours = Classifier.load(saved, max_length=limit)
    texts = [*(str(example.text) for example in examples[:3]), "red sky " * POSITIONS]
    cut = {"truncation": True, "max_length": limit}
    cut["return_attention_mask"] = theirs.config.model_type != "fnet"
    inputs = (ours.tokenizer(text, return_tensors="pt", **cut) for text in texts)
    with torch.no_grad():
        alone = torch.cat([theirs(**each).logits for each in inputs])
    torch.testing.assert_close(ours.logits(texts), alone, rtol=1e-4, atol=2e-5)
    assert len(ours.token_gradients(texts[0], 0)) == len(ours.tokenise(texts[:1])[0]["input_ids"])


def check_summariser(folder: Path, trained: list[methods.Method]) -> None:
    settings = TrainingSettings(batch_size=4, precision="fp32", max_length=32)
    task, examples = SummarisationTask.load(folder, settings), toy_documents(4)
    for method in trained:
        stepper = Stepper(task, method, settings, examples)
        stepper.step(next(stepper.epoch(1)))
    task.save(saved := folder / "trained")
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(saved)
    with torch.no_grad(), task.without_dropout():
        alone = [theirs(**task.collate([row]).inputs).logits[0] for row in stepper.rows]
        together = task.forward(task.collate(stepper.rows)).logits
    torch.testing.assert_close(together, torch.cat(alone), rtol=1e-3, atol=1e-3)
    ours = Summariser.load(saved, max_length=32, decoding=Decoding(max_new_tokens=4))
    texts = [str(example.text) for example in examples]
    assert ours.summarise(texts) == [ours.summarise([text])[0] for text in texts]


@torch.no_grad()
def check_prompted(folder: Path) -> str:
    """As a prompted classifier, and as a summariser."""
    theirs = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(toy_model("roberta"))
    texts = ["a red car", "a new door", "the very old sky was not green"]

    def likelihood(text: str, answer: str) -> torch.Tensor:
        asked = tokenizer.encode(ASKED.format(text=text))[:-1]
        written = tokenizer.encode(answer, add_special_tokens=False)
        ids = torch.tensor([asked + written[:-1]])
        logits = theirs(input_ids=ids, use_cache=False).logits[0, -len(written) :]
        return logits.log_softmax(1)[range(len(written)), written].sum()

    ours = PromptedClassifier.load(folder, ASKED, ANSWERS)
    alone = torch.tensor([[likelihood(t, answer) for answer in ANSWERS.values()] for t in texts])
    torch.testing.assert_close(ours.logits(texts), alone, rtol=1e-4, atol=1e-3)
    writer = Summariser.load(folder, max_length=32, decoding=Decoding(max_new_tokens=4))
    assert writer.summarise(texts) == [writer.summarise([text])[0] for text in texts]
    return "works" if ours.shares_prefix else "works, without sharing a prefix"


def outcome(kind: str, task: str) -> str:
    """`works`, perhaps with the methods that are refused, or why planning refuses the model."""
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        folder = Path(scratch)
        try:
            save_toy(kind, task, folder)
            is_built = True
        except Exception:  # planning may still refuse it by its name
            (folder / "config.json").write_text(f'{{"model_type": "{kind}"}}')
            for name in ("model.safetensors", "tokenizer.json"):
                (folder / name).touch()
            is_built = False
        if reason := refusal(folder, task, "none" if task == PROMPTED else "finetune", is_built):
            return f"refused: it {found[1]}" if (found := re.search(REASON, reason)) else reason
        if not is_built:
            return f"not tried: {NO_TOY}"
        if task == PROMPTED:
            return check_prompted(folder)
        tried: list[methods.Method] = [methods.FineTune(), methods.FreeLB(steps=2)]
        if task == CLASSIFICATION:
            tried += [methods.TAVAT(), methods.InfoBERT(steps=1)]
        trained = [method for method in tried if not refusal(folder, task, method.name)]
        (check_classifier if task == CLASSIFICATION else check_summariser)(folder, trained)
        left_out = ", ".join(method.name for method in tried if method not in trained)
        return f"works, without {left_out}" if left_out else "works"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="model types; by default all")
    parser.add_argument("--task", choices=LISTS, help="by default all")
    arguments = parser.parse_args()
    set_up()
    for task in [arguments.task] if arguments.task else LISTS:
        listed, kinds = LISTS[task], arguments.kinds
        found = defaultdict(list)
        for kind in (kind for kind in listed if kind in (kinds or listed)):
            try:
                found[outcome(kind, task)].append(kind)
            except Exception as error:
                found[f"FAILED: {type(error).__name__}: {first_line(error)}"].append(kind)
        print(f"\n| {task.capitalize()} | Architectures |\n|---|---|")
        for result, names in sorted(found.items(), key=lambda item: -len(item[1])):
            print(f"| {result} | {', '.join(names)} |", flush=True)


if __name__ == "__main__":
    main()
