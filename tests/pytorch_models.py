"""transformers' models, as an independent truth."""

import torch
import transformers
from tokenizers import pre_tokenizers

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


def small_gpt2(folder):
    """Over single bytes."""
    tokens = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    transformers.GPT2Tokenizer(vocab=vocabulary, merges=[]).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=257,
        n_positions=32,
        n_embd=96,
        n_layer=2,
        n_head=3,
        bos_token_id=256,
        eos_token_id=256,
    )
    model = randomized(transformers.GPT2LMHeadModel(config))
    model.save_pretrained(folder)
    return model


def small_vit(folder, seed=0):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 12, "num_attention_heads": 2, "intermediate_size": 20}
    config = transformers.ViTConfig(image_size=16, patch_size=4, num_hidden_layers=2, **sizes)
    model = randomized(transformers.ViTModel(config))
    model.save_pretrained(folder)
    processor = transformers.ViTImageProcessorPil(
        size={"height": 16, "width": 16}, image_mean=[0.4, 0.5, 0.6], image_std=[0.2, 0.3, 0.4]
    )
    processor.save_pretrained(folder)
    return model
