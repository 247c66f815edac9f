import jax
import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose

from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import Compute, ModelConfig
from mixmatch_jax.models.interface import features_of, logits_of
from mixmatch_jax.ops import Dropout
from mixmatch_jax.task import TRUTH_VALUES, Task
from mixmatch_jax.weights.forms import pytorch_name
from mixmatch_jax.weights.from_pytorch import from_pytorch
from mixmatch_jax.weights.mapping import swap_layout
from tests import tiny
from tests.pytorch_models import run_lxmert, small_lxmert


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lxmert")
    theirs = small_lxmert()
    theirs.save_pretrained(folder)
    return theirs, from_pytorch(folder)


def output_errors(theirs, saved, inputs):
    @jax.jit
    def outputs(weights):
        model = EncoderClassifier.blueprint(saved.config).bind(weights)
        return *model.encoder.sequences(model.embed(inputs)), features_of(model, inputs)

    pairs = zip(outputs(saved.weights), run_lxmert(theirs, inputs), strict=True)
    errors = [float(np.abs(ours - expected.detach().numpy()).max()) for ours, expected in pairs]
    print("language, vision, pooled:", errors)
    return errors


def test_outputs_match_transformers(pair):
    assert max(output_errors(*pair, tiny.random_inputs(3))) < 1e-4


@pytest.mark.slow
def test_outputs_match_transformers_at_full_size(tmp_path):
    torch.manual_seed(0)
    theirs = transformers.LxmertModel(transformers.LxmertConfig()).eval()
    theirs.save_pretrained(tmp_path)
    saved = from_pytorch(tmp_path)
    assert sum(array.size for array in saved.weights.values()) == 207_936_768
    inputs = tiny.random_inputs(2, vocab_size=30_522, tokens=20, regions=36, features=2048)
    assert max(output_errors(theirs, saved, inputs)) < 1e-3


@pytest.mark.parametrize("rematerialize", [False, True])
def test_gradients_match_transformers(pair, rematerialize):
    theirs, saved = pair
    inputs = tiny.random_inputs(3)
    direction = np.random.default_rng(0).normal(size=(3, 2, 24)).astype(np.float32)
    theirs.zero_grad()
    (run_lxmert(theirs, inputs)[2] * torch.tensor(direction)).sum().backward()
    blueprint = EncoderClassifier.blueprint(saved.config, Compute(rematerialize=rematerialize))
    gradients = jax.jit(
        jax.grad(lambda weights: (features_of(blueprint.bind(weights), inputs) * direction).sum())
    )(saved.weights)

    errors = []
    for name, gradient in gradients.items():
        expected = theirs.get_parameter(pytorch_name(saved.config.architecture, name)).grad
        assert (expected is not None) == blueprint.abstract.trains(name), name
        errors.append(
            np.abs(
                swap_layout(name, gradient) - (0 if expected is None else expected.numpy())
            ).max()
        )
    print("gradients:", max(errors))
    assert max(errors) < 1e-4


def test_dropout_acts_where_it_does_in_transformers(pair, monkeypatch):
    """Replacing every dropout by one scaling, on both sides, shows that the sites agree."""
    theirs, saved = pair
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda self, array: 0.7 * array)
    monkeypatch.setattr(Dropout, "__call__", lambda self, array: 0.7 * array)
    with jax.disable_jit():  # traces of the patched layers must not be cached
        assert max(output_errors(theirs, saved, tiny.random_inputs(3))) < 1e-4


def test_bfloat16_stays_close_and_gives_float32(pair):
    _, saved = pair
    inputs = tiny.random_inputs(3)
    exact, rounded = (
        jax.jit(features_of)(
            EncoderClassifier.blueprint(saved.config, Compute(dtype)).bind(saved.weights), inputs
        )
        for dtype in ("float32", "bfloat16")
    )
    assert rounded.dtype == np.float32
    assert 0 < np.abs(exact - rounded).max() < 0.05


@pytest.mark.parametrize("ordered", [False, True])
def test_only_an_ordered_head_sees_the_order_of_images(ordered):
    config = ModelConfig(tiny.ARCHITECTURE, 50, tiny.FEATURE_SIZE, Task(TRUTH_VALUES, 2, ordered))
    blueprint = EncoderClassifier.blueprint(config)
    model, inputs = blueprint.bind(blueprint.initial_weights(0)), tiny.random_inputs(3)
    swapped = inputs._make([*inputs[:2], *(array[:, ::-1] for array in inputs[2:])])
    logits = [jax.jit(logits_of)(model, each) for each in (inputs, swapped)]
    assert np.allclose(*logits, atol=1e-6) != ordered


def test_padding_changes_nothing(pair):
    _, saved = pair
    model, inputs = (
        EncoderClassifier.blueprint(saved.config).bind(saved.weights),
        tiny.random_inputs(3),
    )
    noisy = inputs._replace(
        token_ids=np.where(inputs.token_mask, inputs.token_ids, 7),
        features=np.where(inputs.region_mask[..., None], inputs.features, 9),
    )
    assert_allclose(*(jax.jit(features_of)(model, each) for each in (inputs, noisy)), atol=1e-6)


def test_a_mixed_mask_weighs_attention(pair):
    """A region at full weight is worth two copies of it at half."""
    _, saved = pair
    model = EncoderClassifier.blueprint(saved.config).bind(saved.weights)
    whole = model.embed(tiny.random_inputs(3))
    halves = whole._replace(
        regions=np.concatenate([whole.regions, whole.regions[:, :, :1]], axis=2),
        region_mask=np.insert(
            np.insert(whole.region_mask[..., 1:], 0, 0.5, axis=2), 5, 0.5, axis=2
        ),
    )
    words = [model.encoder.sequences(each)[0] for each in (halves, whole)]
    assert_allclose(*words, atol=1e-5)


def test_bfloat16_gradients_are_as_close_to_float32_as_autocasts(pair):
    theirs, saved = pair
    inputs = tiny.random_inputs(3)
    direction = np.random.default_rng(0).normal(size=(3, 2, 24)).astype(np.float32)
    blueprint = EncoderClassifier.blueprint(saved.config, Compute("bfloat16", rematerialize=True))
    ours = jax.jit(
        jax.grad(lambda weights: (features_of(blueprint.bind(weights), inputs) * direction).sum())
    )(saved.weights)
    names = [name for name in ours if blueprint.trains(name)]

    def pytorchs(autocast):
        theirs.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            pooled = run_lxmert(theirs, inputs)[2]
        (pooled * torch.tensor(direction)).sum().backward()
        own = {n: theirs.get_parameter(pytorch_name(saved.config.architecture, n)) for n in names}
        return {name: swap_layout(name, each.grad.numpy().copy()) for name, each in own.items()}

    exact = pytorchs(autocast=False)

    def error(gradients):
        squares = [
            (np.square(gradients[n] - exact[n]).sum(), np.square(exact[n]).sum()) for n in names
        ]
        return np.sqrt(np.divide(*np.sum(squares, 0)))

    errors = error(ours), error(pytorchs(autocast=True))
    print("relative errors of ours and of autocast's:", *errors)
    assert all(each.dtype == np.float32 for each in ours.values())
    assert 0 < errors[0] < min(0.05, 2 * errors[1])
