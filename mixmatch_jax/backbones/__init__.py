"""Backbones. Each owns its settings, its starting model and its inputs.

Training and prediction get a backbone from `backbone_of`.
"""

from mixmatch_jax.backbones.base import Backbone
from mixmatch_jax.backbones.blip import BlipBackbone
from mixmatch_jax.backbones.tokens import EncoderBackbone, OwnBackbone
from mixmatch_jax.backbones.towers import TowersBackbone
from mixmatch_jax.errors import require
from mixmatch_jax.models.config import BLIP, ENCODERS, TWO_TOWERS, Architecture, ModelConfig
from mixmatch_jax.models.own_backbones import REGISTERED

_BUILT_IN: dict[str, Backbone] = {
    **dict.fromkeys(ENCODERS, EncoderBackbone()),
    TWO_TOWERS: TowersBackbone(),
    BLIP: BlipBackbone(),
}


def backbone_of(model: Architecture | ModelConfig) -> Backbone:
    name = (model.architecture if isinstance(model, ModelConfig) else model).backbone
    known = _BUILT_IN | dict.fromkeys(REGISTERED, OwnBackbone())
    require(
        name in known,
        f"No backbone {name!r}; choose from {', '.join(known)}. If it is your own, import the "
        "file that registers it first, or name that file with --code.",
    )
    return known[name]
