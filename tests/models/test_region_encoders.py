import dataclasses
from math import e, exp, log, sqrt

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mixmatch_jax import ops
from mixmatch_jax.batch import Batch
from mixmatch_jax.errors import UserError
from mixmatch_jax.methods import Methods, MixMatch
from mixmatch_jax.models import region_encoders
from mixmatch_jax.models.blueprint import Blueprint
from mixmatch_jax.models.classifier import EncoderClassifier
from mixmatch_jax.models.config import REGION_ENCODERS, Architecture, Compute, ModelConfig
from mixmatch_jax.models.interface import features_of, logits_of
from mixmatch_jax.models.region_encoders import NeighborLayer
from mixmatch_jax.models.towers.picture import grid_boxes
from mixmatch_jax.task import TRUTH_VALUES, Task
from mixmatch_jax.weights.saved_model import SavedModel
from mixmatch_jax.weights.to_pytorch import to_pytorch
from tests import tiny

IDENTITY = np.eye(2, dtype=np.float32)

# With one neighbour each these form the path A - B - C. The last is padding, right beside A.
PATH_BOXES = np.array([[x, 0, x + 0.1, 0.1] for x in (0.1, 0.3, 0.8, 0.11)])
PATH_STATES = [[1, 0], [0, 2], [3, -4], [50, 50]]
PATH_MASK = [1, 1, 1, 0]


def update(kind, states, boxes, mask, count, **given):
    """Of a block with two heads of depth one. The weights that are not given are zero."""
    block = NeighborLayer.blocks[kind](Architecture(2, 2, 2, region_encoder=kind, neighbors=count))
    blueprint = Blueprint(block)
    weights = {
        name: np.broadcast_to(np.float32(given.get(name.replace("/", "_"), 0)), shape)
        for name, shape in blueprint.shapes.items()
    }

    def run(states, boxes, mask):
        graph = block.graph(boxes, mask, count)
        return blueprint.bind(weights).update(states, graph, ops.Dropout(0, None))

    return jax.jit(run)(*map(np.float32, (states, boxes, mask)))


def on_the_path(kind, **given):
    return update(kind, PATH_STATES, PATH_BOXES, PATH_MASK, 1, transform_kernel=IDENTITY, **given)[
        :3
    ]


def test_mean_by_hand():
    # The neighbours' means are (0, 2), (2, -2) and (0, 2).
    assert_allclose(on_the_path("mean", own_kernel=2 * IDENTITY), [[2, 2], [2, 2], [6, 0]])


def test_gcn_by_hand():
    # The degrees are 2, 3 and 2. The second values of B and C are negative before the ReLU.
    wanted = [[1 / 2, 2 / sqrt(6)], [(1 + 3) / sqrt(6), 0], [3 / 2, 0]]
    assert_allclose(on_the_path("gcn"), wanted, rtol=1e-6)


def test_gat_by_hand():
    # The first head scores LeakyReLU(own - other), and the second weighs all alike.
    wanted = [
        [1 / (1 + e), 1],
        [(exp(-0.2) + 3 * exp(-0.6)) / (exp(-0.2) + 1 + exp(-0.6)), exp(-2 / 3) - 1],
        [3 / (exp(3) + 1), exp(-1) - 1],
    ]
    assert_allclose(on_the_path("gat", scorer=[[[1], [0]], [[-1], [0]]]), wanted, rtol=1e-5)


def test_local_attention_by_hand():
    """The whole picture holds 10, and the cells of a 3 × 3 grid hold 1 to 9. Cell 8 is padding.

    The first head weighs the next column by 2 and the next row by 3. The second holds the
    numbers' logarithms, which are also its keys, so it weighs each region by its number.
    """
    numbers, offsets = np.array([10, *range(1, 10)]), np.zeros((6, 2))
    offsets[[2, 5], 0] = log(2), log(3)
    result = update(
        "local",
        np.column_stack([numbers, np.log(numbers)]),
        grid_boxes(3, whole_picture=True),
        numbers != 8,
        count=8,
        query_bias=1,
        key_kernel=[[0, 0], [0, 1]],
        value_kernel=IDENTITY,
        output_kernel=IDENTITY,
        offsets_table=offsets,
    )
    whole, first, last = 47 / 9, (10 + 1 + 2 * 2 + 3 * 4 + 6 * 5) / 13, (10 + 5 + 6 + 9) / 4
    third = (10 + 2 + 3 + 3 * 5 + 3 * 6) / 9
    assert_allclose(np.array(result)[[0, 1, 3, 9], 0], [whole, first, third, last], rtol=1e-5)
    assert_allclose(result[1, 1], sum(n * log(n) for n in (10, 1, 2, 4, 5)) / 22, rtol=1e-5)


def test_off_a_grid_a_window_is_measured_in_the_regions_own_size():
    boxes = np.array([[0, 0, 0.4, 0.4], [0.55, 0.15, 0.65, 0.25], [0.5, 0.5, 0.5, 0.5]])
    edges, offsets = jax.jit(region_encoders.window, static_argnums=2)(boxes, np.ones(3), 3)
    assert_array_equal(edges, [[0, 1, 1], [0, 0, 0], [0, 0, 0]])
    assert_array_equal(offsets[0, 1], [[0, 0, 1], [0, 1, 0]])
    assert [region_encoders.window_side(count) for count in (1, 8, 9, 24, 25)] == [3, 3, 5, 5, 7]


def test_equally_near_boxes_are_all_neighbours_and_so_is_the_whole_picture():
    boxes = grid_boxes(7, whole_picture=True)  # sevenths are rounded, so ties are not exact
    edges = jax.jit(region_encoders.nearest, static_argnums=2)(boxes, np.ones(50), 1)
    cells = np.array(list(np.ndindex(7, 7)))
    assert_array_equal(edges[1:, 1:], np.abs(cells[:, None] - cells).sum(-1) == 1)
    assert edges[0, 1:].all() and edges[1:, 0].all() and not edges[0, 0]


def model_of(kind, backbone="lxmert", given=None, count=2):
    sizes = dataclasses.replace(
        tiny.BACKBONES[backbone], object_layers=1, region_encoder=kind, neighbors=count
    )
    blueprint = EncoderClassifier.blueprint(ModelConfig(sizes, 50, tiny.FEATURE_SIZE))
    return blueprint, blueprint.initial_weights(0, given)


def on_a_grid(rows):
    inputs = tiny.random_inputs(rows, images=1, regions=10)
    boxes = np.broadcast_to(grid_boxes(3, whole_picture=True), inputs.boxes.shape)
    return inputs._replace(boxes=boxes)


@pytest.mark.parametrize(
    ("kind", "backbone"),
    [("mean", "lxmert"), ("gcn", "single_stream"), ("gat", "lxmert"), ("local", "single_stream")],
)
def test_neither_padding_nor_the_order_of_the_regions_has_any_effect(kind, backbone):
    blueprint, weights = model_of(kind, backbone)
    pooled = jax.jit(lambda weights, inputs: features_of(blueprint.bind(weights), inputs))
    inputs, rng = on_a_grid(6), np.random.default_rng(0)
    real, order = inputs.region_mask[..., None], rng.permutation(10)
    refilled = [np.where(real, each, rng.random(each.shape, "f")) for each in inputs[2:4]]
    other = inputs._make([*inputs[:2], *(x[:, :, order] for x in (*refilled, inputs.region_mask))])
    assert_allclose(pooled(weights, other), pooled(weights, inputs), atol=1e-5)


def test_a_window_over_everything_without_offsets_is_the_transformer():
    plain, weights = model_of("transformer")
    given = {
        name.replace("objects/0/attention", "objects/0/block"): w for name, w in weights.items()
    }
    given["encoder/objects/0/block/offsets/table"] = np.zeros((10, 16), np.float32)
    local, given = model_of("local", given=given, count=24)
    both = jax.jit(lambda x: [features_of(m, x) for m in (plain.bind(weights), local.bind(given))])
    assert_allclose(*both(on_a_grid(4)), atol=1e-5)


def test_a_box_that_is_mixed_with_padding_keeps_its_place():
    blueprint, weights = model_of("gcn", count=1)
    inputs = tiny.random_inputs(2, images=1, regions=3)._replace(
        boxes=np.float32([[PATH_BOXES[:3]], [PATH_BOXES[[0, 1, 3]]]]),
        region_mask=np.array([[[1, 1, 1]], [[1, 1, 0]]], bool),
    )

    @jax.jit
    def edges(inputs):
        model, mixing = blueprint.bind(weights), ops.Mixing(np.full(2, 0.25), np.array([1, 0]))
        return model.encoder.graph(ops.mixup(model.embed(inputs), mixing))

    assert_allclose(edges(inputs)[0, 0], [[0, 1, 0], [1, 0, 0.25], [0, 1, 0]])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "method"),
    [("mean", MixMatch(site="embeddings", noise=0.1)), ("local", Methods().vat)],
)
def test_methods_that_change_embeddings_train_them_in_bfloat16(kind, method):
    sizes = dataclasses.replace(
        tiny.BACKBONES["single_stream"], object_layers=1, region_encoder=kind, across_images=True
    )
    config = ModelConfig(sizes, 50, tiny.FEATURE_SIZE, Task(TRUTH_VALUES, 2, ordered=False))
    blueprint = EncoderClassifier.blueprint(config, Compute("bfloat16"))
    inputs = tiny.random_inputs(4)
    inputs.region_mask[:2, 1] = False

    def loss(weights):
        model, batch = blueprint.bind(weights), Batch(inputs, np.arange(4) % 2, inputs)
        return method.loss(model, model, method.init(2), batch, 1.0, jax.random.key(0)).loss

    gradients = jax.jit(jax.grad(loss))(blueprint.initial_weights(0))
    assert all(np.isfinite(each).all() for each in gradients.values())
    assert all(each.any() for name, each in gradients.items() if name.endswith(("kernel", "table")))


@pytest.mark.parametrize(
    ("backbone", "kind"),
    [("single_stream", "transformer")]
    + [
        pytest.param("co_attention", kind, marks=[pytest.mark.slow] * (kind != "transformer"))
        for kind in REGION_ENCODERS
    ],
)
def test_casting_the_kernels_beforehand_changes_no_logit(backbone, kind):
    sizes = dataclasses.replace(
        tiny.BACKBONES[backbone], language_layers=1, object_layers=1, region_encoder=kind
    )
    config = ModelConfig(sizes, 50, tiny.FEATURE_SIZE, Task(TRUTH_VALUES, 2, ordered=True))
    blueprint = EncoderClassifier.blueprint(config, Compute("bfloat16"))
    weights, inputs = blueprint.initial_weights(0), tiny.random_inputs(4)
    weights = {name: array + 0.01 for name, array in weights.items()}  # 0 and 1 round exactly
    cast = blueprint.for_inference(weights)
    query = "encoder/language/0/attention/query/kernel"
    assert (weights[query].dtype.name, cast[query].dtype.name) == ("float32", "bfloat16")
    logits = jax.jit(lambda weights: logits_of(blueprint.bind(weights), inputs))
    assert_array_equal(logits(cast), logits(weights))


@pytest.mark.parametrize(
    "sizes",
    [
        Architecture(region_encoder="local"),
        Architecture(16, 2, 24, 0, 0, 1, 8, "single_stream", False, False, across_images=True),
    ],
)
def test_pytorch_has_no_counterpart(sizes, tmp_path):
    with pytest.raises(UserError, match="cannot load this"):
        to_pytorch(SavedModel(ModelConfig(sizes, 50, 6), {}, None), tmp_path)
