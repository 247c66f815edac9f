"""Cross-modal models, which answer a question about pictures, with one file for each family."""

from mixmatch_jax.models.cross_modal.base import CrossModal
from mixmatch_jax.models.cross_modal.blip import Blip
from mixmatch_jax.models.cross_modal.smolvlm import SmolVlm

# Keyed by the `model_type` of a Hugging Face config.
CROSS_MODAL: dict[str, type[CrossModal]] = {
    name: family for family in (Blip, SmolVlm) for name in family.model_types
}
