"""A cluster, two published models' sizes, and small trials to schedule."""

from curricle.planning.hub import ModelInfo
from curricle.planning.stages import Target, build_stage_tree
from curricle.scheduling.resources import Cluster
from curricle.scheduling.sizing import GB
from curricle_trainers.trial.spec import SpecBuilder

from tests.support.lab import config_of

SMOLLM2_135M = {
    "model_type": "llama",
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "tie_word_embeddings": True,
}
QWEN25_7B = {
    "model_type": "qwen2",
    "num_hidden_layers": 28,
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152064,
    "tie_word_embeddings": False,
}
SMALL = ModelInfo("small", None, SMOLLM2_135M)
LARGE = ModelInfo("large", None, QWEN25_7B)
NODE = Cluster(cpus=64, memory=1000 * GB, gpus=8, gpu_memory=80 * GB)
BASE = {"model": "m", "dataset": {"train_levels": "1-3", "train_size": 8}, "train.batch_size": 4}
WARM = {"warm_start.train": {"batch_size": 4, "max_steps": 6}}


def specs_of(*settings):
    specs = (SpecBuilder().make(config_of(BASE, each)) for each in settings)
    return list({spec.id: spec for spec in specs}.values())


def stages_of(specs):
    return build_stage_tree([Target.whole(spec) for spec in specs], None)
