# Two language models on multiple choice, with the choices in every order and under every typo.
models:
  - {path: google/flan-t5-small, as: flan-t5, prompt: &prompt "Question: {text}\n{choices}\nAnswer:"}
  - {path: HuggingFaceTB/SmolLM2-135M-Instruct, as: smollm2, prompt: *prompt}
datasets:
  - {path: allenai/ai2_arc, config: ARC-Challenge, as: arc, test_share: 1}
methods: [none]
evaluation:
  examples: 20
  attacks: [option_order, any_typo]
