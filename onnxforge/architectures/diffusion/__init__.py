"""Diffusion pipelines: encoders of text, a UNet that removes noise, and an autoencoder."""

# The module of each architecture that is not in one of its own name.
DEFINED_IN = {
    "latent-consistency": "stable_diffusion",
    "stable-diffusion-xl": "stable_diffusion",
}
