"""transformers' models, as an independent truth."""

import torch
import transformers

from tests import tiny


def randomized(model):
    """Biases of 0 and scales of 1 would hide a mix-up between them."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return model.eval()


def small_lxmert(kind=transformers.LxmertModel, **sizes):
    torch.manual_seed(0)
    defaults = {
        "vocab_size": 50,
        "hidden_size": 24,
        "num_attention_heads": 3,
        "intermediate_size": 40,
        "max_position_embeddings": 16,
        "l_layers": 2,
        "r_layers": 1,
        "x_layers": 2,
        "visual_feat_dim": tiny.FEATURE_SIZE,
    }
    return randomized(kind(transformers.LxmertConfig(**defaults | sizes)))


def run_lxmert(model, inputs):
    """Language, vision and pooled outputs, with axes for example and image."""
    batch, images = inputs.region_mask.shape[:2]
    ids, mask = (torch.tensor(array).repeat_interleave(images, 0) for array in inputs[:2])
    features, boxes, region_mask = (torch.tensor(array).flatten(0, 1) for array in inputs[2:])
    outputs = model(ids, features, boxes, attention_mask=mask, visual_attention_mask=region_mask)
    states = outputs.language_output, outputs.vision_output, outputs.pooled_output
    return [state.unflatten(0, (batch, images)) for state in states]
