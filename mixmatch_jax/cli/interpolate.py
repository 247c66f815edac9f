"""`mixmatch-jax interpolate`."""

import json

from mixmatch_jax.cli.declaring import Flags, flags_of
from mixmatch_jax.data.readers.sentences import read_pairs
from mixmatch_jax.errors import require
from mixmatch_jax.latent.interpolation import interpolate
from mixmatch_jax.latent.latent_file import LATENTS
from mixmatch_jax.latent.measure import as_text
from mixmatch_jax.latent.settings import InterpolationSettings
from mixmatch_jax.runtime import folders, outputs
from mixmatch_jax.training.compilation import cache_compilations
from mixmatch_jax.weights.gpt2 import DEFAULT_GPT2

_RESULTS = outputs.json_kind("interpolations", "pairs", "rows", "summary")


class Command(Flags):
    """Decodes the points between two sentences, or between those of each pair in a table.

    Attributes:
        start: the sentence to interpolate from, where the mixing weight λ is 0.
        end: the sentence to interpolate to, where λ is 1.
        pairs: a table of sentence pairs with the columns start and end, in place of --start and
            --end.
        model: the GPT-2 to use: a Hub id, a Hugging Face folder, or the folder of a finetune_gpt2
            run.
        judge: another GPT-2, which measures the perplexity of the decoded sentences. Unset, --model
            judges its own.
        output: a JSON file to write the decoded sentences and their measures to. Unset, the results
            are only printed.
        latents: a JSON file that caches the fitted latent vectors between commands. Unset, every
            sentence is fitted anew.
    """

    start: str | None = None
    end: str | None = None
    pairs: str | None = None
    model: str = DEFAULT_GPT2
    judge: str | None = None
    output: str | None = None
    latents: str | None = None
    borrowed = flags_of(InterpolationSettings)

    def run(self) -> None:
        given = self.given.keys() & {"start", "end", "pairs"}
        require(given in ({"start", "end"}, {"pairs"}), "Give --start and --end, or else --pairs.")
        pairs = [(self.start or "", self.end or "")]
        if self.pairs is not None:
            pairs = read_pairs(folders.as_path(self.pairs))
        output = self.output and outputs.output_file(
            self.output, _RESULTS, [self.pairs, self.latents]
        )
        if self.latents:
            outputs.output_file(self.latents, LATENTS, [self.pairs])
        cache_compilations()
        settings = InterpolationSettings(**self.settings)
        result = interpolate(pairs, self.model, settings, latents=self.latents, judge=self.judge)
        print(as_text(result))
        if output:
            with outputs.writing(output, _RESULTS) as file:
                file.write(f"{json.dumps(result, indent=2)}\n".encode())
