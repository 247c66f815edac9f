"""Semi-supervised learning for vision-and-language models, in JAX."""
