"""Transformers models on packed sequences: loading, attention, LoRA, the policy and the critic, and their sizes."""
