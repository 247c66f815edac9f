"""GPT-2's latent space: recovering sentences from vectors, and interpolating between them."""
