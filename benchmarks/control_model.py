"""Writes sweeps/control_model: a random Llama of 2 layers and width 64, whose tokens are single characters."""

import string
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

FOLDER = Path(__file__).parent.parent / "sweeps" / "control_model"
TOKENS = ["<pad>", "</s>", "<unk>", *string.digits, *string.ascii_lowercase, " ", "\n"]


def main():
    characters = Tokenizer(models.BPE({token: i for i, token in enumerate(TOKENS)}, [], unk_token="<unk>"))
    characters.decoder = decoders.Fuse()
    special = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    PreTrainedTokenizerFast(tokenizer_object=characters, **special).save_pretrained(FOLDER)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    ids = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": None}
    torch.manual_seed(0)
    config = LlamaConfig(**sizes, **ids, vocab_size=len(TOKENS), max_position_embeddings=256, initializer_range=0.1)
    LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(FOLDER)


if __name__ == "__main__":
    main()
