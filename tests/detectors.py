"""transformers' DETR, as an independent truth."""

import re

import safetensors.torch
import torch
import transformers

from tests import photos
from tests.pytorch_models import randomized

CLASSES = ("N/A", "<b>cat</b>", "dog")
# timm's names of a ResNet's tensors, and transformers' own.
_RENAMES = {
    r"conv_encoder\.model\.conv1": "model.embedder.embedder.convolution",
    r"conv_encoder\.model\.bn1": "model.embedder.embedder.normalization",
    r"conv_encoder\.model\.layer(\d)": lambda m: f"model.encoder.stages.{int(m[1]) - 1}.layers",
    r"conv(\d)": lambda m: f"layer.{int(m[1]) - 1}.convolution",
    r"bn(\d)": lambda m: f"layer.{int(m[1]) - 1}.normalization",
    r"downsample\.0": "shortcut.convolution",
    r"downsample\.1": "shortcut.normalization",
    "out_proj": "o_proj",
    r"\.fc(\d)": r".mlp.fc\1",
}


def small_detr(folder):
    torch.manual_seed(0)
    resnet = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8, 16], depths=[1, 2], out_features=["stage2"]
    )
    stack = {"layers": 2, "attention_heads": 2, "ffn_dim": 24}
    config = transformers.DetrConfig(
        backbone_config=resnet,
        d_model=16,
        num_queries=6,
        id2label=dict(enumerate(CLASSES)),
        init_std=0.3,
        **{
            f"{part}_{name}": size
            for part in ("encoder", "decoder")
            for name, size in stack.items()
        },
    )
    model = randomized(transformers.DetrForObjectDetection(config))
    for statistic in model.buffers():
        statistic += 0.3 * torch.rand_like(statistic)
    size = {"shortest_edge": 30, "longest_edge": 90}
    transformers.DetrImageProcessorPil(size=size).save_pretrained(folder)
    with torch.no_grad():  # the queries are to differ, and half of them are to find an object
        model.model.query_position_embeddings.weight *= 10
        logits = detections(model, folder, photos.picture()).logits[0]
        margins = logits[:, :-1].amax(-1) - logits[:, -1]
        model.class_labels_classifier.bias[-1] += margins.quantile(0.5)
    model.save_pretrained(folder)
    return model


def real_detr(folder):
    """The Hub's checkpoint on transformers' own ResNet-50, which spares the tests timm."""
    tensors = {}
    for name, tensor in safetensors.torch.load_file(folder / "model.safetensors").items():
        for old, new in _RENAMES.items():
            name = re.sub(old, new, name)
        tensors[name] = tensor
    resnet = transformers.ResNetConfig(out_features=["stage4"])
    model = transformers.DetrForObjectDetection(
        transformers.DetrConfig(backbone_config=resnet, num_labels=91)
    )
    model.load_state_dict(tensors)
    return model.eval()


def detections(model, folder, picture):
    inputs = transformers.DetrImageProcessorPil.from_pretrained(folder)(
        picture, return_tensors="pt"
    )
    with torch.no_grad():
        return model(**inputs)
