"""Towers: pre-trained encoders of pictures or of text, with one file for each family."""

from mixmatch_jax.models.towers.bert import BertTower
from mixmatch_jax.models.towers.blip import BlipPictureTower
from mixmatch_jax.models.towers.clip import ClipPictureTower, ClipTextTower
from mixmatch_jax.models.towers.dinov2 import Dinov2Tower
from mixmatch_jax.models.towers.mpnet import MpnetTower
from mixmatch_jax.models.towers.picture import PictureTower
from mixmatch_jax.models.towers.siglip import SiglipPictureTower, SiglipTextTower
from mixmatch_jax.models.towers.text import TextTower
from mixmatch_jax.models.towers.vit import VitTower

# Both are keyed by the `model_type` of a Hugging Face config.
PICTURE_TOWERS: dict[str, type[PictureTower]] = {
    name: tower
    for tower in (SiglipPictureTower, ClipPictureTower, Dinov2Tower, VitTower, BlipPictureTower)
    for name in tower.model_types
}
TEXT_TOWERS: dict[str, type[TextTower]] = {
    name: tower
    for tower in (SiglipTextTower, ClipTextTower, BertTower, MpnetTower)
    for name in tower.model_types
}
