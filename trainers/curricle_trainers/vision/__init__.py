"""How each family of vision-language models takes an image."""
