import dataclasses

import jax
import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal

from mixmatch_jax.data.batching.tokenization import tokenize
from mixmatch_jax.errors import UserError
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import ModelConfig
from mixmatch_jax.models.interface import features_of
from mixmatch_jax.models.single_stream import with_extent
from mixmatch_jax.weights.forms import pytorch_name
from mixmatch_jax.weights.from_pytorch import LayersAroundBert, from_pytorch
from mixmatch_jax.weights.mapping import swap_layout
from mixmatch_jax.weights.saved_model import SavedModel
from mixmatch_jax.weights.to_pytorch import to_pytorch
from tests import tiny
from tests.pytorch_models import randomized

SIZES = {
    "vocab_size": 50,
    "hidden_size": 24,
    "num_attention_heads": 3,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "pad_token_id": 0,
}


def outputs(saved, inputs):
    """The joint sequence, and the pooled vector by the path that skips what it does not need."""

    @jax.jit
    def run(weights):
        model = EncoderClassifier.blueprint(saved.config).bind(weights)
        return model.encoder.sequences(model.embed(inputs)), features_of(model, inputs)

    states, pooled = run(saved.weights)
    return np.concatenate(states, axis=2), pooled


def run_visual_bert(model, inputs):
    batch, images = inputs.region_mask.shape[:2]
    ids, mask = (torch.tensor(array).repeat_interleave(images, 0) for array in inputs[:2])
    features, _, region_mask = (torch.tensor(array).flatten(0, 1) for array in inputs[2:])
    result = model(
        ids, mask.long(), visual_embeds=features, visual_attention_mask=region_mask.long()
    )
    return [state.unflatten(0, (batch, images)) for state in result[:2]]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("visual_bert")
    torch.manual_seed(0)
    config = transformers.VisualBertConfig(visual_embedding_dim=tiny.FEATURE_SIZE, **SIZES)
    wrapped = randomized(transformers.VisualBertForVisualReasoning(config))
    wrapped.save_pretrained(folder)
    return wrapped.visual_bert, from_pytorch(folder)


def test_outputs_and_gradients_match_visual_bert(pair):
    theirs, saved = pair
    inputs = tiny.random_inputs(3)
    wanted = run_visual_bert(theirs, inputs)
    errors = [
        np.abs(ours - each.detach().numpy()).max()
        for ours, each in zip(outputs(saved, inputs), wanted, strict=True)
    ]
    wanted[1].square().sum().backward()
    blueprint = EncoderClassifier.blueprint(saved.config)
    gradients = jax.jit(jax.grad(lambda w: (features_of(blueprint.bind(w), inputs) ** 2).sum()))
    for name, gradient in gradients(saved.weights).items():
        expected = theirs.get_parameter(pytorch_name(saved.config.architecture, name)).grad
        errors.append(np.abs(swap_layout(name, gradient) - expected.numpy()).max())
    print("outputs:", max(errors[:2]), "gradients:", max(errors[2:]))
    assert max(errors) < 1e-4


def test_transformers_loads_what_we_export(pair, tmp_path):
    theirs, saved = pair
    to_pytorch(saved, tmp_path)
    loaded = transformers.AutoModel.from_pretrained(tmp_path)
    assert isinstance(loaded, transformers.VisualBertModel)
    for name, tensor in theirs.state_dict().items():
        assert_array_equal(loaded.state_dict()[name], tensor, err_msg=name)
    assert from_pytorch(tmp_path).config == saved.config


@pytest.mark.parametrize("backbone", ["single_stream", "co_attention"])
def test_what_pytorch_has_no_place_for_is_not_exported(backbone, tmp_path):
    config = ModelConfig(tiny.BACKBONES[backbone], 50, tiny.FEATURE_SIZE)
    with pytest.raises(UserError, match="cannot load this"):
        to_pytorch(SavedModel(config, {}, None), tmp_path)


def bert_difference(saved, bert, inputs):
    states, pooled = outputs(saved, inputs._replace(region_mask=inputs.region_mask & False))
    with torch.no_grad():
        wanted = bert.eval()(*map(torch.tensor, inputs[:2]))
    words = states[:, 0, : inputs.token_ids.shape[1]]
    return max(
        np.abs(words - wanted[0].numpy()).max(), np.abs(pooled[:, 0] - wanted[1].numpy()).max()
    )


@pytest.mark.parametrize("layers", [None, (1, 0, 1)])
def test_without_regions_a_single_stream_is_bert(tmp_path, layers):
    bert = randomized(transformers.BertModel(transformers.BertConfig(**SIZES)))
    bert.save_pretrained(tmp_path)
    saved = from_pytorch(
        tmp_path, around_bert=LayersAroundBert(layers, tiny.FEATURE_SIZE, "single_stream")
    )
    assert bert_difference(saved, bert, tiny.random_inputs(3)) < 1e-4


@pytest.mark.slow
def test_without_regions_a_single_stream_is_real_bert():
    name = "google-bert/bert-base-uncased"
    saved = from_pytorch(
        name, around_bert=LayersAroundBert(None, tiny.FEATURE_SIZE, "single_stream")
    )
    ids = tiny.padded_ids(tokenize(saved.tokenizer, ["Two café dogs, unbelievably, sit.", "No."]))
    inputs = tiny.random_inputs(2)._replace(token_ids=ids, token_mask=ids > 0)
    difference = bert_difference(saved, transformers.BertModel.from_pretrained(name), inputs)
    print("BERT:", difference)
    assert difference < 1e-3


def test_boxes_are_embedded_as_uniter_does_and_only_on_request():
    assert_allclose(
        with_extent(np.array([0.1, 0.2, 0.5, 0.7])), [0.1, 0.2, 0.5, 0.7, 0.4, 0.5, 0.2], 1e-6
    )
    inputs = tiny.random_inputs(2)
    for embedded in (False, True):
        sizes = dataclasses.replace(tiny.BACKBONES["single_stream"], box_embeddings=embedded)
        blueprint = EncoderClassifier.blueprint(ModelConfig(sizes, 50, tiny.FEATURE_SIZE))
        model = blueprint.bind(blueprint.initial_weights(0))
        moved = inputs._replace(boxes=inputs.boxes / 2)
        assert np.allclose(*(model.embed(each).regions for each in (inputs, moved))) != embedded


@pytest.mark.parametrize("layers", [1, 2])
def test_co_attention_has_its_own_weights_which_reach_the_words_from_the_second_layer(layers):
    sizes = dataclasses.replace(tiny.ARCHITECTURE, cross_layers=layers)
    configs = [
        ModelConfig(dataclasses.replace(sizes, co_attention=on), 50, 6) for on in (False, True)
    ]
    own = EncoderClassifier.blueprint(configs[1]).initial_weights(0)
    tied = {name: own[name.replace("vision_cross", "cross")] for name in own}
    shared, same, separate = (
        outputs(SavedModel(config, weights, None), tiny.random_inputs(3))[0]
        for config, weights in zip([*configs, configs[1]], (own, tied, own), strict=True)
    )
    assert_allclose(same, shared, atol=1e-6)
    if layers == 1:
        assert_allclose(separate[:, :, :7], shared[:, :, :7], atol=1e-6)
    else:
        assert np.abs(separate[:, :, 0] - shared[:, :, 0]).max() > 0.01
    assert np.abs(separate[:, :, 7:] - shared[:, :, 7:]).max() > 0.1
