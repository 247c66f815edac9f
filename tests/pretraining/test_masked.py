import dataclasses

import jax
import numpy as np
import pytest

from mixmatch_jax.config import DataConfig, OptimizerConfig, PretrainConfig
from mixmatch_jax.errors import UserError
from mixmatch_jax.inference.predictor import task_of
from mixmatch_jax.pretraining.masked import MaskedPairs
from mixmatch_jax.pretraining.run import pretrain
from mixmatch_jax.training.finetuning import train
from mixmatch_jax.weights.saved_model import load_model
from tests import tiny


def test_corruption_has_berts_rates_and_spares_padding_and_special_tokens():
    inputs = tiny.random_inputs(4000, tokens=12)
    result = MaskedPairs(mask_id=99, vocab_size=50).corrupt(inputs, jax.random.key(0))
    ids, mask, *_ = result.original
    ordinary = np.array(mask) & np.roll(mask, -1, axis=1)
    ordinary[:, [0, -1]] = False
    masked, shown = np.array(result.masked_words), np.array(result.inputs.token_ids)
    assert not masked[~ordinary].any() and (shown == ids)[~masked].all()
    assert masked[ordinary].mean() == pytest.approx(0.15, abs=0.01)
    assert (shown[masked] == 99).mean() == pytest.approx(0.8, abs=0.03)
    assert (shown == ids)[masked].mean() == pytest.approx(0.1, abs=0.02)
    assert result.matched.mean() == pytest.approx(0.5, abs=0.03)
    assert (ids == np.roll(inputs.token_ids, 1, axis=0))[~result.matched].all()
    assert not result.masked_regions[~inputs.region_mask].any()
    assert ((result.inputs.features == 0).all(-1) == result.masked_regions).all()


def test_a_neighbour_with_the_same_sentence_is_no_mismatch():
    same = jax.tree.map(lambda array: array.repeat(20, axis=0), tiny.random_inputs(1))
    assert MaskedPairs(99, 50).corrupt(same, jax.random.key(0)).matched.all()


@pytest.mark.slow
def test_it_learns_words_without_labels_and_keeps_no_head(store, tmp_path):
    def remove_labels(splits):
        for row in [*splits["train"], *splits["dev"]]:
            del row["label"]

    data = DataConfig(str(tiny.make_store(tmp_path, remove_labels)))
    config = PretrainConfig(
        objective="masked",
        steps=150,
        model=tiny.ARCHITECTURE,
        data=data,
        optimizer=OptimizerConfig(3e-3),
    )
    assert pretrain(config, tmp_path / "masked")["dev"]["accuracy"] > 0.8
    assert load_model(tmp_path / "masked").config.task is None

    train(
        tiny.config(store, method="supervised", init_from=str(tmp_path / "masked")),
        tmp_path / "tuned",
    )
    pretrain(
        dataclasses.replace(config, init_from=str(tmp_path / "tuned"), steps=3), tmp_path / "again"
    )
    tuned, again = (load_model(tmp_path / name).weights for name in ("tuned", "again"))
    assert "head/hidden/kernel" in tuned and "head/hidden/kernel" not in again
    with pytest.raises(UserError, match="no classification head"):
        task_of(load_model(tmp_path / "again"))
    assert (tuned["encoder/pooler/kernel"] != again["encoder/pooler/kernel"]).any()
    seen = [(tmp_path / name / "seen_labels.json").read_text() for name in ("tuned", "again")]
    assert seen[0] == seen[1]
