"""transformers' models, as an independent truth."""

import sentencepiece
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


SMALL = {
    "hidden_size": 12,
    "num_attention_heads": 2,
    "intermediate_size": 20,
    "num_hidden_layers": 2,
}
WORDS = "a photo of which colour is it red green blue dog cat cow the sits on grass two"


def small_text_tower(folder, seed=0):
    """A BERT that knows the words of the tests' tables."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split(), *"<>/=.?b"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    torch.manual_seed(seed)
    config = transformers.BertConfig(vocab_size=len(words), max_position_embeddings=32, **SMALL)
    return saved(folder, transformers.BertModel(config), tokenizer)


def saved(folder, model, *preprocessors):
    for part in (randomized(model), *preprocessors):
        part.save_pretrained(folder)
    return model


def small_xlm_roberta(folder, letters=""):
    pieces = [
        "<s>",
        "<pad>",
        "</s>",
        "<unk>",
        "▁",
        "▁dog",
        *"abcdefghijklmnopqrstuvwxyzé狗",
        *dict.fromkeys(letters),
        "<mask>",
    ]
    tokenizer = transformers.XLMRobertaTokenizer(vocab=[(piece, -1.0) for piece in pieces])
    torch.manual_seed(0)
    config = transformers.XLMRobertaConfig(
        vocab_size=len(pieces), max_position_embeddings=34, layer_norm_eps=1e-3, **SMALL
    )
    return saved(folder, transformers.XLMRobertaModel(config), tokenizer)


def small_clip(folder):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [*letters, *(f"{each}</w>" for each in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(vocab={t: i for i, t in enumerate(tokens)}, merges=[])
    text = {"vocab_size": 514, "max_position_embeddings": 32, "bos_token_id": 512}
    torch.manual_seed(0)
    config = transformers.CLIPConfig(
        text_config=SMALL | text | {"eos_token_id": 513},
        vision_config=SMALL | {"image_size": 16, "patch_size": 4},
        projection_dim=10,
    )
    processor = transformers.CLIPImageProcessorPil(size={"shortest_edge": 19}, crop_size=16)
    return saved(folder, transformers.CLIPModel(config), tokenizer, processor)


def small_siglip(folder):
    folder.mkdir(exist_ok=True)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([WORDS, "café 狗"]),
        model_prefix=folder / "trained",
        vocab_size=40,
        hard_vocab_limit=False,
        minloglevel=2,
        **{"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1},
    )
    tokenizer = transformers.SiglipTokenizer(str(folder / "trained.model"), model_max_length=32)
    return _siglip_with(tokenizer, folder, bos_token_id=1)


def _siglip_with(tokenizer, folder, **ids):
    text = {"vocab_size": 40, "max_position_embeddings": 32, "eos_token_id": 1, **ids}
    torch.manual_seed(0)
    config = transformers.SiglipConfig(
        text_config=SMALL | text, vision_config=SMALL | {"image_size": 16, "patch_size": 4}
    )
    processor = transformers.SiglipImageProcessorPil(size={"height": 16, "width": 16})
    return saved(folder, transformers.SiglipModel(config), tokenizer, processor)


def small_dinov2(folder):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(image_size=28, patch_size=4, **SMALL)
    processor = transformers.BitImageProcessorPil(
        size={"shortest_edge": 21}, crop_size=16, rescale_factor=1 / 200
    )
    return saved(folder, transformers.Dinov2Model(config), processor)


def small_siglip2(folder):
    """As on the Hub, config.json leaves the padding id at 1, and the tokenizer pads with 0."""
    letters = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *"▁abcdefghijklmnopqrstuvwxyzRD"]
    tokenizer = transformers.GemmaTokenizer(
        vocab={letter: i for i, letter in enumerate(letters)},
        merges=[],
        add_bos_token=False,
        add_eos_token=True,
        padding_side="right",
    )
    return _siglip_with(tokenizer, folder, bos_token_id=2)


def small_mpnet(folder):
    words = ["<s>", "<pad>", "</s>", "[UNK]", "<mask>", *WORDS.split()]
    tokenizer = transformers.MPNetTokenizer(vocab={word: i for i, word in enumerate(words)})
    torch.manual_seed(0)
    config = transformers.MPNetConfig(vocab_size=len(words), max_position_embeddings=34, **SMALL)
    return saved(folder, transformers.MPNetModel(config), tokenizer)


def small_blip(folder):
    """As on the Hub, the last two ids begin an answer and a question, and have no spelling."""
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS.split(), "yes", "no", *"?.2"]
    tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    ids = {"vocab_size": len(words) + 2, "bos_token_id": len(words), "sep_token_id": 3}
    torch.manual_seed(0)
    config = transformers.BlipConfig(
        text_config=SMALL | ids | {"max_position_embeddings": 64},
        vision_config=SMALL | {"image_size": 16, "patch_size": 4},
    )
    pictures = transformers.BlipImageProcessorPil(size={"height": 16, "width": 16})
    processor = transformers.BlipProcessor(pictures, tokenizer)
    return saved(folder, transformers.BlipForQuestionAnswering(config), processor)


def small_smolvlm(folder):
    """Over single bytes, with two query heads for each key head."""
    letters = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<|endoftext|>"]
    tokenizer = transformers.GPT2Tokenizer(vocab={t: i for i, t in enumerate(letters)}, merges=[])
    tokenizer.add_special_tokens({"extra_special_tokens": ["<|im_start|>", "<global-img>"]})
    pictures = transformers.Idefics3ImageProcessorPil(
        size={"longest_edge": 50}, max_image_size={"longest_edge": 16}
    )
    processor = transformers.Idefics3Processor(pictures, tokenizer, image_seq_len=4)
    text = {"model_type": "llama", "hidden_size": 16, "num_hidden_layers": 4, "pad_token_id": 256}
    text |= {"num_attention_heads": 4, "num_key_value_heads": 2, "rope_theta": 500.0}
    torch.manual_seed(0)
    config = transformers.Idefics3Config(
        text_config=SMALL | text | {"vocab_size": len(tokenizer)},
        vision_config=SMALL | {"image_size": 16, "patch_size": 4},
        image_token_id=processor.image_token_id,
        pad_token_id=256,
        scale_factor=2,
    )
    return saved(folder, transformers.Idefics3ForConditionalGeneration(config), processor)
