"""Times BLIP and SmolVLM on a table of questions, here and in transformers, taking turns.

    python -m benchmarks.cross_modal --table=rooms/table.csv

Both sides start from the files, and answer every question about some of the pictures. We score all
of the table's labels, and transformers generates one answer in bfloat16, in batches. Its SmolVLM
reads a picture as one tile, as ours does, where by default it would read up to 17.
"""

import csv
import functools
import sys
from collections.abc import Sequence

from absl import app, flags
from PIL import Image

from benchmarks.isolation import Process
from benchmarks.table_rows import read_rows
from benchmarks.turns import Spread, speedup, take_turns, timed
from mixmatch_jax.runtime.allocator import request_huge_pages

_BATCH, _ANSWER_TOKENS = 8, 5


class Ours:
    def __init__(self, name: str, rows: Sequence[tuple[str, str]], classes: Sequence[str]) -> None:
        from mixmatch_jax.data.features.cross_modal import CrossModalEncoder
        from mixmatch_jax.data.features.questions import asking

        self._encoder = CrossModalEncoder(name, "auto")
        self._sentences, self._pictures = map(list, zip(*rows, strict=True))
        self._question = self._encoder.specs(asking(self._sentences, classes))[0].question

    def seconds(self) -> float:
        from mixmatch_jax.data.features.rows import Rows

        images, files = [(each,) for each in self._pictures], {p: p for p in self._pictures}
        rows = Rows(self._sentences, self._sentences, images, files)
        return timed(lambda: self._encoder.read(rows, self._question))


class Transformers:
    def __init__(self, name: str, rows: Sequence[tuple[str, str]], _: Sequence[str]) -> None:
        import transformers

        self._rows, self._chats = rows, "blip" not in name
        self._processor = transformers.AutoProcessor.from_pretrained(name)
        kind = transformers.BlipForQuestionAnswering
        if self._chats:
            kind = transformers.AutoModelForImageTextToText
            self._processor.image_processor.do_image_splitting = False
            self._processor.tokenizer.padding_side = "left"
        self._model = kind.from_pretrained(name, dtype="bfloat16")

    def seconds(self) -> float:
        starts = range(0, len(self._rows), _BATCH)
        return timed(lambda: [self._answers(self._rows[at : at + _BATCH]) for at in starts])

    def _answers(self, rows: Sequence[tuple[str, str]]) -> list[str]:
        texts, pictures = (
            [text for text, _ in rows],
            [Image.open(p).convert("RGB") for _, p in rows],
        )
        if self._chats:
            texts, pictures = list(map(self._chat, texts)), [[each] for each in pictures]
        inputs = self._processor(text=texts, images=pictures, padding=True, return_tensors="pt")
        ids = self._model.generate(**inputs.to(self._model.dtype), max_new_tokens=_ANSWER_TOKENS)
        return self._processor.batch_decode(ids, skip_special_tokens=True)

    def _chat(self, question: str) -> str:
        text = {"type": "text", "text": f"{question}\nAnswer with a single word."}
        messages = [{"role": "user", "content": [{"type": "image"}, text]}]
        return self._processor.apply_chat_template(messages, add_generation_prompt=True)


def main(_: list[str]) -> None:
    settings = flags.FLAGS
    request_huge_pages()
    rows = read_rows(settings.table)
    pictures = list(dict.fromkeys(picture for _, picture in rows))[: settings.pictures]
    rows = [row for row in rows if row[1] in pictures]
    with open(settings.table, encoding="utf-8-sig", newline="") as file:
        classes = sorted({row["label"] for row in csv.DictReader(file)})
    print(f"{len(rows)} questions about {len(pictures)} pictures, with {len(classes)} answers.")
    for name in settings.models:
        with Process(settings.python) as ours, Process() as theirs:
            turns = {}
            for side, process in (("Ours", ours), ("Transformers", theirs)):
                process.call(f"benchmarks.cross_modal:{side}", name, rows, classes)
                turns[side] = functools.partial(process.call, "seconds")
            turns["Ours"]()  # compiles
            times = take_turns(turns, settings.rounds)
        seconds = " | ".join(str(Spread.of(each)) for each in times.values())
        print(f"| {name} | {seconds} | {speedup(*times.values())} |", flush=True)


if __name__ == "__main__":
    default = ["Salesforce/blip-vqa-base", "HuggingFaceTB/SmolVLM-500M-Instruct"]
    flags.DEFINE_string("table", None, "A CSV file: sentence, image, label.", required=True)
    flags.DEFINE_list("models", default, "The cross-modal models.")
    flags.DEFINE_integer("pictures", 8, "How many of the table's first pictures to ask about.")
    flags.DEFINE_integer("rounds", 3, "Timed turns per contender.", lower_bound=1)
    flags.DEFINE_string("python", sys.executable, "The Python to time this project under.")
    app.run(main)
