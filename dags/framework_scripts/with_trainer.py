"""Teaches a tiny GPT-2 to count, with the Trainer of transformers 4 or 5."""

import math
from dataclasses import dataclass

import torch
from transformers import GPT2Config, GPT2LMHeadModel, HfArgumentParser, Trainer, TrainingArguments, set_seed


@dataclass
class ScriptArguments:
    width: int = 16


parser = HfArgumentParser((ScriptArguments, TrainingArguments))
parser.set_defaults(learning_rate=0.01, use_cpu=not torch.cuda.is_available())
script, training = parser.parse_args_into_dataclasses()
set_seed(training.seed)

counts = [[(first + place) % 32 for place in range(8)] for first in range(64)]
data = [{"input_ids": tokens, "labels": tokens} for tokens in counts]
config = GPT2Config(vocab_size=32, n_embd=script.width, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
trainer = Trainer(GPT2LMHeadModel(config), training, train_dataset=data[:48], eval_dataset=data[48:])

trainer.train(resume_from_checkpoint=training.resume_from_checkpoint)
metrics = trainer.evaluate()
trainer.log_metrics("eval", {**metrics, "perplexity": math.exp(metrics["eval_loss"])})
trainer.save_state()
trainer.save_model()
trainer.accelerator.end_training()
