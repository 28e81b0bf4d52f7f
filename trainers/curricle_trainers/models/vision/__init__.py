"""Vision-language models, a file for each family."""
