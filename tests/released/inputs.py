"""The checkpoints, corpora, pictures and tables that each release is given."""

import json
import re
import shutil

import numpy as np
import tokenizers
import torch
import transformers
from PIL import Image

from tests import photos, pytorch_models, tiny

COLORS = dict(zip(("red", "green", "blue"), photos.COLORS.values(), strict=True))

_OWN_CONFIG = """
def get_config():
    config = TrainConfig(method=MinimumEntropy(weight=0.1), optimizer=OptimizerConfig(3e-3))
    config.model.backbone = "released_bag"
    return config
"""


def _for_first_release(folder):
    _write_common(folder, {"train": 2, "dev": 2})
    pytorch_models.small_gpt2(folder / "gpt2")
    rows = [["sentence", "image", "label", "split"]]
    for index in range(60):
        color, split = list(photos.COLORS)[index % 3], ("dev", "test", *["train"] * 3)[index % 5]
        rows.append(["Which colour is it?", f"{index}.png", color * (index % 7 > 0), split])
    photos.write_csv(folder / "table.csv", rows)


def _for_second_release(folder):
    _write_common(folder, {"train": 20, "dev": 4, "test1": 2})
    _write_towers(folder)
    _write_tables(folder)
    _write_unusual_pictures(folder)
    page = (folder / "code/docs/python.md").read_text("utf-8")
    parts = re.findall(r"(?s)```python\n# (?:entropy|bag)\.py\n(.*?)def get_config", page)
    (folder / "own.py").write_text("".join(parts).replace('"bag"', '"released_bag"') + _OWN_CONFIG)


def _write_common(folder, sets):
    pytorch_models.small_vit(folder / "vit")
    for index in range(60):
        photos.picture(list(COLORS.values())[index % 3], index).save(folder / f"{index}.png")
    splits, images = tiny.corpus(sets)
    tiny.write_corpus(folder / "corpus", splits, images)
    rows = [["id", "sentence", "image0", "image1"]]
    for row in splits["dev"]:
        stem = row["identifier"].removesuffix("-0")
        rows.append([row["identifier"], row["sentence"], f"{stem}-img0", f"{stem}-img1"])
    photos.write_csv(folder / "corpus_dev.csv", rows)

    encoder = pytorch_models.small_lxmert(l_layers=1, x_layers=1).state_dict()
    tensors = {f"lxrt_encoder.model.bert.{name}": each for name, each in encoder.items()}
    head = torch.nn.Sequential(
        torch.nn.Linear(48, 48), torch.nn.GELU(), torch.nn.LayerNorm(48), torch.nn.Linear(48, 2)
    )
    torch.save(tensors | head.state_dict(prefix="logit_fc."), folder / "BEST.pth")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "dog", "two", "sit", "##s"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    tokenizer.save_pretrained(folder / "tokenizer")


def _write_towers(folder):
    pytorch_models.small_siglip(folder / "siglip")
    pytorch_models.small_text_tower(folder / "bert")

    # As in SigLIP 2, the tokenizer pads with id 0, and config.json has transformers' default of 1.
    only_model = shutil.ignore_patterns("*.model", "*token*")
    shutil.copytree(folder / "siglip", folder / "siglip2", ignore=only_model)
    words = ["<pad>", "<eos>", "<unk>", *pytorch_models.WORDS.split()]
    vocabulary = {word: index for index, word in enumerate(words)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<unk>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A <eos>", special_tokens=[("<eos>", 1)]
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, pad_token="<pad>", eos_token="<eos>", unk_token="<unk>"
    ).save_pretrained(folder / "siglip2")

    (shutil.copytree(folder / "bert", folder / "prompted") / "1_Pooling").mkdir()
    files = {
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{kind}"}
            for path, kind in (("", "Transformer"), ("1_Pooling", "Pooling"))
        ],
        "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
        "config_sentence_transformers.json": {
            "prompts": {"query": "which colour is it ? "},
            "default_prompt_name": "query",
        },
    }
    for name, content in files.items():
        (folder / "prompted" / name).write_text(json.dumps(content))


def _write_tables(folder):
    """Row i shows picture i. Every fourth row has no label."""
    shop = [["sku", "sentence", "image", "label", "split"]]
    plain, texts = [["sentence", "image", "label"]], [["sentence", "label"]]
    tags = [["sentence", "image", "label", "group"]]
    for index in range(48):
        color, animal = list(COLORS)[index % 3], ("dog", "cat", "cow")[index % 5 % 3]
        place = ("sits", "on grass", "on a photo", "is it")[index // 12]
        sentence, image = f"the {color} {animal} {place}", f"{index}.png"
        label, split = color * (index % 4 > 0), "train" if index < 36 else "dev"
        # No sum of a word's and a picture's scores gives this answer, so fusion beats its start.
        asked = ("red", "green")[index // 6 % 2]
        answer = "cow" if color == "blue" else "cat" if color == asked else "dog"
        shop.append([f"item-{100 - index}", f"is it {asked}", image, label and answer, split])
        plain.append([sentence, image, label])
        texts.append([sentence, label])
        tags.append([sentence, image, label and f"{label};{animal}", f"shelf {index // 2}"])
    # Rows are grouped by a shared picture or, without one, by their words.
    plain += [["two cow", f"{index}.png", list(COLORS)[index % 3]] for index in range(6)]
    plain += [[sentence, "", "red"] for sentence in ("red dog", "Red  dog", "red cat")]
    for name, rows in {"shop": shop, "plain": plain, "texts": texts, "tags": tags}.items():
        photos.write_csv(folder / f"{name}.csv", rows)


def _write_unusual_pictures(folder):
    tables = {name: [["image", "label"]] for name in ("scans", "icons", "animations")}
    for index in range(12):
        rng, kind = np.random.default_rng(index), index % 2
        scan = rng.integers(0, (1000, 4000)[kind], (24, 24), np.uint16)
        scan[12 * kind : 12 * kind + 12] //= 4
        Image.fromarray(scan).save(folder / f"scans{index}.png")
        icon = np.full((24, 24, 4), (255, 255, 255, 0), np.uint8)
        icon[index : index + 8, 4:20, 3] = 255
        icon[:4, :4] = (0, 0, 10 * index, 255 * kind)  # one kind also has a dark corner
        Image.fromarray(icon).save(folder / f"icons{index}.png")
        first, *rest = (photos.picture(color, index) for color in COLORS.values())
        frames = [first, *rest] if kind else [*rest, first]
        path = folder / f"animations{index}.gif"
        frames[0].save(path, save_all=True, append_images=frames[1:], duration=200)
        for name, rows in tables.items():
            [path] = folder.glob(f"{name}{index}.*")
            rows.append([path.name, ("cat", "dog")[kind]])
    for name, rows in tables.items():
        photos.write_csv(folder / f"{name}.csv", rows)


WRITERS = {"0.1.0": _for_first_release, "0.2.0": _for_second_release}
