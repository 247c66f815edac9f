"""transformers' towers at their fastest. Run as a program, it encodes a table from start to exit.

python -m benchmarks.encoding_torch TABLE MODEL DTYPE OUTPUT
"""

import functools
import os
import sys
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor

from benchmarks.table_rows import read_rows
from benchmarks.turns import timed

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
PICTURES_PER_BATCH, SENTENCES_PER_BATCH = (8, 16) if DEVICE == "cpu" else (64, 256)


class Siglip:
    """Its weights are cast once, which is faster than autocast."""

    def __init__(self, name: str, dtype: str, compiled: bool = False) -> None:
        self._model = transformers.AutoModel.from_pretrained(name, dtype=dtype).to(DEVICE)
        self._processor = transformers.AutoImageProcessor.from_pretrained(name)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self._see, self._read = self._model.vision_model, self._model.text_model
        self._threads = ThreadPoolExecutor(2)
        self._loaders: dict[tuple[str, ...], Iterable[Tensor]] = {}
        if compiled:  # freezing packs the weights for the matrix routines ahead of time
            torch._inductor.config.freezing = True
            self._see, self._read = (
                torch.compile(tower, dynamic=False) for tower in (self._see, self._read)
            )

    @torch.no_grad()
    def pictures(self, paths: Sequence[str]) -> np.ndarray:
        loaded = (
            pixels.to(DEVICE, self._model.dtype, non_blocking=True)
            for pixels in self._loaded(tuple(paths))
        )
        return _joined([self._see(pixels).pooler_output for pixels in loaded])

    @torch.no_grad()
    def sentences(self, sentences: Sequence[str]) -> np.ndarray:
        ids = self._tokenizer(
            list(sentences), padding="max_length", truncation=True, return_tensors="pt"
        ).input_ids.to(DEVICE)
        return _joined([self._read(each).pooler_output for each in ids.split(SENTENCES_PER_BATCH)])

    def seconds(self, kind: str, items: Sequence[str]) -> float:
        return timed(lambda: getattr(self, kind)(items))

    def _loaded(self, paths: tuple[str, ...]) -> Iterable[Tensor]:
        """Threads decode beside a CPU. A GPU needs processes, which are kept for the next turn."""
        batches = _batches(paths, PICTURES_PER_BATCH)
        if DEVICE == "cpu":
            return self._threads.map(self._pixels, batches)
        if paths not in self._loaders:
            self._loaders[paths] = torch.utils.data.DataLoader(
                batches,
                batch_size=None,
                collate_fn=self._pixels,
                num_workers=min(16, len(os.sched_getaffinity(0))),
                pin_memory=True,
                persistent_workers=True,
            )
        return self._loaders[paths]

    def _pixels(self, paths: Sequence[str]) -> Tensor:
        pictures = [Image.open(path).convert("RGB") for path in paths]
        pixels = self._processor(images=pictures, return_tensors="pt").pixel_values
        return pixels.to(self._model.dtype)


class SentenceModel:
    """A sentence-transformers model that pools by the mean."""

    def __init__(self, name: str, dtype: str) -> None:
        self._model = transformers.AutoModel.from_pretrained(name, dtype=dtype).to(DEVICE)
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    @torch.no_grad()
    def sentences(self, sentences: Sequence[str]) -> np.ndarray:
        tokens = self._tokenizer(list(sentences), padding=True, return_tensors="pt").to(DEVICE)
        states, mask = self._model(**tokens).last_hidden_state, tokens.attention_mask[..., None]
        return _joined([(states * mask).sum(1) / mask.sum(1)])


class SingleRows:
    """The towers of a default `fit` model, each in the precision that is fastest for one row."""

    def __init__(self, siglip: str, minilm: str, dtypes: list[str], row: tuple[str, str]) -> None:
        def fastest(calls: list, item: str) -> object:
            return min(calls, key=lambda f: min(timed(functools.partial(f, [item])) for _ in "123"))

        siglips = [Siglip(siglip, dtype) for dtype in dtypes]
        minilms = [SentenceModel(minilm, dtype) for dtype in ("float32", "bfloat16")]
        self._see = fastest([each.pictures for each in siglips], row[1])
        self._read = [fastest([m.sentences for m in kind], row[0]) for kind in (siglips, minilms)]

    def seconds(self, sentence: str, picture: str) -> float:
        return timed(lambda: (self._see([picture]), [read([sentence]) for read in self._read]))


def _batches(items: Sequence[str], size: int) -> list[Sequence[str]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _joined(parts: list[Tensor]) -> np.ndarray:
    return torch.cat(parts).float().cpu().numpy()


def encode_table(table: str, name: str, dtype: str, output: str) -> None:
    """Like our side, it encodes what repeats only once."""
    model, blocks = Siglip(name, dtype), []
    sentences, pictures = zip(*read_rows(table), strict=True)
    for encode, items in ((model.pictures, pictures), (model.sentences, sentences)):
        distinct, places = np.unique(items, return_inverse=True)
        blocks.append(encode(distinct.tolist())[places])
    np.savez(output, vectors=np.hstack(blocks))


if __name__ == "__main__":
    encode_table(*sys.argv[1:])
