"""Fine-tunes a pretrained causal language model with LoRA, using transformers and peft.

An ordinary torchrun script that knows nothing of bulkhead. See README.md beside it.
"""

import argparse
import hashlib
import time
from pathlib import Path
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)


class Stopwatch(TrainerCallback):
    """Times the steps after the first, which also pays for warming up."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *arguments: Any, **keywords: Any) -> None:
        self.ends.append(time.perf_counter())

    def steps_per_second(self) -> float:
        return (len(self.ends) - 1) / (self.ends[-1] - self.ends[0])


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--data", type=Path, required=True, help="a UTF-8 text file")
    parser.add_argument("--output", default="results")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--context", type=int, default=64)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    set_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(arguments.data.read_text(encoding="utf-8-sig"), verbose=False)["input_ids"]
    if len(tokens) < arguments.context:
        raise SystemExit(f"{arguments.data} has {len(tokens)} tokens, fewer than --context")
    blocks = torch.tensor(tokens).unfold(0, arguments.context, arguments.context)

    model = get_peft_model(
        AutoModelForCausalLM.from_pretrained(arguments.model),
        LoraConfig(task_type="CAUSAL_LM", r=8, lora_alpha=32),
    )
    # They are constants, and Gloo in PyTorch 1.13 cannot send GPT-2's boolean masks.
    model._ddp_params_and_buffers_to_ignore = [name for name, _ in model.named_buffers()]
    settings = TrainingArguments(
        output_dir=arguments.output,
        max_steps=arguments.steps,
        per_device_train_batch_size=arguments.batch,
        learning_rate=2e-3,
        logging_steps=5,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
        use_cpu=not torch.cuda.is_available(),
        ddp_backend="nccl" if torch.cuda.is_available() else "gloo",
        ddp_find_unused_parameters=False,
    )
    stopwatch = Stopwatch()
    trainer = Trainer(
        model=model,
        args=settings,
        train_dataset=[{"input_ids": block, "labels": block} for block in blocks],
        callbacks=[stopwatch],
    )
    trainer.train()
    trainer.save_model()

    trained = [p.detach().cpu().numpy().tobytes() for p in model.parameters() if p.requires_grad]
    print(f"rank {settings.process_index} weights {hashlib.sha256(b''.join(trained)).hexdigest()}")
    if arguments.steps > 1:
        tokens_per_step = arguments.batch * arguments.context * settings.world_size
        print(f"tokens/s {tokens_per_step * stopwatch.steps_per_second():.2f}")


if __name__ == "__main__":
    main()
