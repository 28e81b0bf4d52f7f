"""Tiny random models with a byte-level tokenizer, built on the spot."""

import json

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText, PreTrainedTokenizerFast

SPECIAL = ["<pad>", "<s>", "</s>", "<turn>", "</turn>"]
CHAT = (
    "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}\n{{ m.content }}</turn>\n{% endfor %}"
    "{% if add_generation_prompt %}<turn>assistant\n{% endif %}"
)
FAMILIES = {
    "llama": {},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"tie_word_embeddings": True},
    # Small enough that the window and both caps change the result.
    "gemma2": {"sliding_window": 8, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16}
DELTA_NET = {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 2}
DELTA_NET |= {"linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 8}
OTHER_FAMILIES = {
    "mistral": {"sliding_window": 8},
    "gpt2": {"num_key_value_heads": 4, "head_dim": 8},
    "opt": {"num_key_value_heads": 4, "head_dim": 8, "ffn_dim": 64, "init_std": 0.1},
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": EXPERTS,
    "granite": {"logits_scaling": 4.0, "head_dim": 8},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 8},
    "deepseek_v3": {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "n_group": 1}
    | {"topk_group": 1, "first_k_dense_replace": 1, "kv_lora_rank": 8, "q_lora_rank": 8, "num_key_value_heads": 4}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 8, "head_dim": 8},
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "mamba2": {"num_heads": 2, "n_groups": 1, "state_size": 4, "chunk_size": 8},
    "qwen3_5": DELTA_NET,
    "qwen3_5_moe_text": DELTA_NET | EXPERTS | {"shared_expert_intermediate_size": 16},
    "gemma3": {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"]},
}
"""Mixtures, hybrids and other kinds, which only a few tests need."""
UNUSED_TOWERS = {
    "gemma3": {"num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32, "patch_size": 2},
    "qwen3_5": {"depth": 1, "num_heads": 1, "out_hidden_size": 32, "num_position_embeddings": 16, "patch_size": 2},
}
"""The vision encoders of multimodal families of which only the text half is used."""
VISION_FAMILIES = ("qwen2_5_vl", "idefics3", "smolvlm")
PLACEHOLDER = 261
"""The first token after the bytes."""


def build_tokenizer(chat=CHAT, extra=()):
    tokens = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *extra]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
    names = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>"}
    names["extra_special_tokens"] = [*SPECIAL[3:], *extra]
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer, chat_template=chat, **names)


def build_model(folder, family="llama", chat=CHAT, **changes):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 32}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": 264, "max_position_embeddings": 2048}
    sizes |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "initializer_range": 0.1}
    torch.manual_seed(0)
    if family in VISION_FAMILIES:
        return _build_vlm(folder, family, chat, sizes | {"vocab_size": 288} | changes)
    sizes |= (FAMILIES | OTHER_FAMILIES).get(family, {}) | changes
    if family in UNUSED_TOWERS:
        tower = {"hidden_size": 32, "intermediate_size": 64} | UNUSED_TOWERS[family]
        config = AutoConfig.for_model(family, text_config=sizes, vision_config=tower)
        AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
        (folder / "preprocessor_config.json").write_text('{"do_resize": false}')
    else:
        AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **sizes)).save_pretrained(folder)
    build_tokenizer(chat).save_pretrained(folder)
    return folder


def _build_vlm(folder, family, chat, text):
    tower = {"hidden_size": 32, "intermediate_size": 64, "initializer_range": 0.1} | text.pop("tower", {})
    if family == "qwen2_5_vl":
        extra = ["<|image_pad|>", "<|video_pad|>", "<|vision_start|>", "<|vision_end|>"]
        markup, processor = "<|vision_start|><|image_pad|><|vision_end|>", transformers.Qwen2VLImageProcessorPil()
        del text["head_dim"]
        text |= {"num_attention_heads": text["hidden_size"] // 32, "num_key_value_heads": 1}
        # A low base, so that rows and columns turn even the slowest pairs.
        text["rope_parameters"] = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 6, 6]}
        tower |= {"depth": 2, "num_heads": 1, "window_size": 56, "fullatt_block_indexes": [1]}
        tower["out_hidden_size"] = text["hidden_size"]
        own = {"video_token_id": 262, "vision_start_token_id": 263, "vision_end_token_id": 264}
        own["tie_word_embeddings"], saved = True, {"processor_class": "Qwen2_5_VLProcessor"}
    else:
        extra = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"]
        extra += [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 5)]
        kind = transformers.Idefics3ImageProcessorPil if family == "idefics3" else transformers.SmolVLMImageProcessorPil
        markup, processor = "<image>", kind(size={"longest_edge": 96}, max_image_size={"longest_edge": 32})
        text["model_type"] = "llama"
        tower |= {"num_hidden_layers": 2, "num_attention_heads": 1, "image_size": 32, "patch_size": 8}
        own = {"scale_factor": 2, "pad_token_id": 0}
        saved = {"processor_class": "Idefics3Processor", "image_seq_len": 4}
    config = AutoConfig.for_model(family, text_config=text, vision_config=tower, image_token_id=PLACEHOLDER, **own)
    AutoModelForImageTextToText.from_config(config).save_pretrained(folder)
    build_tokenizer(chat, extra).save_pretrained(folder)
    processor.save_pretrained(folder)
    (folder / "processor_config.json").write_text(json.dumps(saved))
    if chat:  # as on the hub, only the processor's template knows images
        part = "{% for p in m.content %}{{ p.text if p.type == 'text' else '" + markup + "' }}{% endfor %}"
        template = {"chat_template": chat.replace("{{ m.content }}", part)}
        (folder / "chat_template.json").write_text(json.dumps(template))
    return folder
