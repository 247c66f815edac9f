"""`mixmatch-jax interpolate`."""

import dataclasses
import json

from absl import flags

from mixmatch_jax.data.readers.sentences import read_pairs
from mixmatch_jax.errors import require
from mixmatch_jax.latent.interpolation import interpolate
from mixmatch_jax.latent.latent_file import LATENTS
from mixmatch_jax.latent.measure import as_text
from mixmatch_jax.latent.settings import Settings
from mixmatch_jax.runtime import folders, outputs
from mixmatch_jax.runtime.precision import PRECISIONS
from mixmatch_jax.training.compilation import cache_compilations
from mixmatch_jax.weights.gpt2 import DEFAULT_GPT2

_RESULTS = outputs.json_kind("interpolations", "pairs", "rows", "summary")


def define_flags(values: flags.FlagValues, argv: list[str]) -> None:
    defaults = Settings()
    flags.DEFINE_string(
        "start", None, "The sentence to interpolate from, where the mixing weight λ is 0.", values
    )
    flags.DEFINE_string("end", None, "The sentence to interpolate to, where λ is 1.", values)
    flags.DEFINE_string(
        "pairs",
        None,
        "A table of sentence pairs with the columns start and end, in place of --start and --end.",
        values,
    )
    flags.DEFINE_string(
        "model",
        DEFAULT_GPT2,
        "The GPT-2 to use: a Hub id, a Hugging Face folder, or the folder of a finetune_gpt2 run.",
        values,
    )
    flags.DEFINE_string(
        "output",
        None,
        "A JSON file to write the decoded sentences and their measures to. Unset, the results are "
        "only printed.",
        values,
    )
    flags.DEFINE_string(
        "latents",
        None,
        "A JSON file that caches the fitted latent vectors between commands. Unset, every sentence "
        "is fitted anew.",
        values,
    )
    for name, meaning in (
        ("points", "How many evenly spaced values of λ to decode, including 0 and 1."),
        ("beams", "The width of the beam search. 1 decodes greedily."),
        (
            "latent_size",
            "The length of a latent vector, which a fixed random matrix projects to the model's "
            "width. Unset, the latent has the model's width and is not projected.",
        ),
        (
            "max_steps",
            "The most optimizer steps to spend on fitting one sentence's latent: the vector from "
            "which GPT-2 decodes that sentence.",
        ),
    ):
        flags.DEFINE_integer(name, getattr(defaults, name), meaning, flag_values=values)
    for name, meaning in (
        ("learning_rate", "Adam's learning rate for fitting the latents."),
        (
            "margin",
            "Fitting stops once each of the sentence's tokens has a logit this far above all "
            "others. With a wide margin such as 6, the two sentences survive more mixing.",
        ),
        ("temperature", "The softmax temperature of the fitting loss. Use 1 with a wide margin."),
    ):
        flags.DEFINE_float(name, getattr(defaults, name), meaning, flag_values=values)
    flags.DEFINE_enum(
        "precision",
        defaults.precision,
        PRECISIONS,
        "The number type to compute in. auto is bfloat16 where the hardware supports it, and "
        "float32 elsewhere.",
        values,
    )


def run(values: flags.FlagValues) -> None:
    given = {name for name in ("start", "end", "pairs") if values[name].value is not None}
    require(given in ({"start", "end"}, {"pairs"}), "Give --start and --end, or else --pairs.")
    from_file = "pairs" in given
    pairs = read_pairs(folders.as_path(values.pairs)) if from_file else [(values.start, values.end)]
    output = values.output and outputs.output_file(
        values.output, _RESULTS, [values.pairs, values.latents]
    )
    if values.latents:
        outputs.output_file(values.latents, LATENTS, [values.pairs])
    settings = {each.name: getattr(values, each.name) for each in dataclasses.fields(Settings)}
    cache_compilations()
    result = interpolate(pairs, values.model, Settings(**settings), latents=values.latents)
    print(as_text(result))
    if output:
        with outputs.writing(output, _RESULTS) as file:
            file.write(f"{json.dumps(result, indent=2)}\n".encode())
