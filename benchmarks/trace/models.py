"""The sizes of the models in the papers' sweeps, as their config.json has them, so that tracing needs no download."""

from typing import Any

SIZES = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "vocab_size",
    "max_position_embeddings",
)


def config_json(family: str, *sizes: int, tied: bool = True, **others: Any) -> dict[str, Any]:
    """Returns the config.json of a model, given its SIZES in order."""
    return {"model_type": family, "tie_word_embeddings": tied, **dict(zip(SIZES, sizes, strict=True)), **others}


GEMMA_2: dict[str, Any] = {
    "sliding_window": 4096,
    "attn_logit_softcapping": 50.0,
    "final_logit_softcapping": 30.0,
    "query_pre_attn_scalar": 256,
}
MODELS = {
    "Qwen/Qwen3-0.6B": config_json("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, 40960),
    "meta-llama/Llama-3.2-1B-Instruct": config_json("llama", 16, 2048, 8192, 32, 8, 64, 128256, 131072),
    "Qwen/Qwen2.5-Math-1.5B": config_json("qwen2", 28, 1536, 8960, 12, 2, 128, 151936, 4096),
    "Qwen/Qwen3-1.7B": config_json("qwen3", 28, 2048, 6144, 16, 8, 128, 151936, 40960),
    "meta-llama/Llama-3.2-3B-Instruct": config_json("llama", 28, 3072, 8192, 24, 8, 128, 128256, 131072),
    "Qwen/Qwen3-4B": config_json("qwen3", 36, 2560, 9728, 32, 8, 128, 151936, 40960),
    "Qwen/Qwen2.5-Math-7B": config_json("qwen2", 28, 3584, 18944, 28, 4, 128, 152064, 4096, tied=False),
    "google/gemma-2-9b-it": config_json("gemma2", 42, 3584, 14336, 16, 8, 256, 256000, 8192, **GEMMA_2),
}
"""Each model's config.json, by its name on the hub."""
