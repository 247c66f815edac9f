"""The backbone that fine-tunes BLIP's cross-modal layers, on a store of its picture tokens."""

import dataclasses
from typing import Any

from mixmatch_jax.backbones.base import Model, Start
from mixmatch_jax.backbones.towers import TowersBackbone
from mixmatch_jax.data.dataset import Dataset
from mixmatch_jax.data.features.sources import Towers
from mixmatch_jax.errors import require
from mixmatch_jax.models.blueprint import Blueprint
from mixmatch_jax.models.config import WHOLE_TOWER, Architecture, BlockSpec, Compute, ModelConfig
from mixmatch_jax.models.fusion import FUSION
from mixmatch_jax.models.tuned_blip import TunedBlip


class BlipBackbone(TowersBackbone):
    """Two towers whose first source is BLIP, with that model's top layers as their fusion."""

    learning_rate = 5e-5

    def settings(self, sizes: Architecture) -> frozenset[str]:
        optional = {
            "model.lora_rank": sizes.cross_layers,
            "optimizer.tower_rate": sizes.tuned_picture_layers,
            "views.change_hue": sizes.tuned_picture_layers,
        }
        own = {"model.backbone", "model.cross_layers", "model.tuned_picture_layers"}
        read = {name for name, is_read in optional.items() if is_read}
        return frozenset({*own, *read, "text_towers", "rematerialize"})

    def blueprint(self, config: ModelConfig, compute: Compute) -> Blueprint[Any]:
        return Blueprint(TunedBlip(config, compute))

    def start(self, start: Start, data: Dataset, towers: Towers) -> Model:
        tower, others = data.extractor, start.text_towers or ()
        prepare_again = (
            f"The backbone blip reads BLIP's picture tokens, which {data.name} does not hold; "
            "prepare it with --extractor=Salesforce/blip-vqa-base, and without --grid=0."
        )
        require(tower and tower.grid and towers.names_cross_modal(tower.name), prepare_again)
        assert tower
        if not (start.saved or any(isinstance(each, BlockSpec) for each in others)):
            start = start._replace(text_towers=[tower.name, *others])
        model = super().start(start, data, towers)
        first = model.config.sources[0] if model.config.sources else None
        require(
            first and first.question, f"{start.name} does not read BLIP; leave init_from unset."
        )
        assert first
        encoder = towers.cross_modal(first.record)
        require(encoder.picture_fingerprint == tower.fingerprint, prepare_again)
        total, layers = encoder.config.num_layers, start.sizes.cross_layers
        require(
            layers <= total,
            f"model.cross_layers is {layers}, and {tower.name} has {total}; use at most that, or "
            "-1 for all of them.",
        )
        layers = total if layers == WHOLE_TOWER else layers
        sizes: dict[str, Any] = dataclasses.asdict(encoder.config.sizes) | {"cross_layers": layers}
        for index in range(layers):
            for name, array in encoder.weights(f"encoder/layers/{total - layers + index}/").items():
                model.weights.setdefault(f"{FUSION}cross/{index}/{name}", array)
        config = dataclasses.replace(
            model.config,
            architecture=dataclasses.replace(start.sizes, **sizes),
            tuned_cross=dataclasses.asdict(encoder.config),
        )
        return dataclasses.replace(model, config=config)
