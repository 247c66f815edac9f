"""Decodes the sentences that lie between two others in latent space (the paper's section 4.1)."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath

from mixmatch_jax.data.batching.packing import Ids
from mixmatch_jax.data.readers.annotations import sentence_text
from mixmatch_jax.errors import Problems, require
from mixmatch_jax.latent import measure
from mixmatch_jax.latent.language import Decoded, LanguageModel, Surprisal, framed_ids, perplexity
from mixmatch_jax.latent.latent_file import LATENTS, Latent, LatentFile
from mixmatch_jax.latent.recovery import compiled_descent, fit_latents, projection
from mixmatch_jax.latent.settings import InterpolationSettings
from mixmatch_jax.runtime import outputs
from mixmatch_jax.runtime.precision import compute_dtype
from mixmatch_jax.runtime.progress import progress_bar
from mixmatch_jax.weights.gpt2 import DEFAULT_GPT2, load_gpt2

MAX_TOKENS = 100
_SECONDS_BETWEEN_SAVES = 20

Pair = tuple[str, str]
# A mixture that runs on is decoded again with weaker steering, nearer to the plain language model.
_SCALES = (1.0, 0.8, 0.6, 0.4)


def interpolate(
    pairs: Sequence[Pair],
    model: epath.PathLike = DEFAULT_GPT2,
    settings: InterpolationSettings | None = None,
    *,
    latents: epath.PathLike | None = None,
    judge: epath.PathLike | None = None,
) -> dict[str, Any]:
    """Fits a latent to each sentence, and decodes (1 − λ) · start + λ · end for each pair.

    The texts at λ = 0 and 1 are decoded too, so they show whether a sentence was recovered.

    Args:
        pairs: the start and end sentences.
        model: a GPT-2's Hub id, Hugging Face folder or model folder.
        settings: how to fit and decode. Unset, the defaults.
        latents: a file from which known latents are loaded, and to which new ones are saved.
        judge: the GPT-2 that measures perplexity. Unset, `model`, which flatters its own texts.

    Returns:
        A dictionary. `rows` has each decoded `text`, with its `pair`, `lambda` and measures.
        `pairs` says whether each start and end was recovered. `summary` has the measures' means
        at each λ, over the pairs of which both sentences were recovered. `fluency` counts the
        mixtures of all pairs that loop or are cut off, and has the perplexity of the middle (λ from
        1/3 to 2/3) and of the given sentences.
    """
    settings = settings or InterpolationSettings()
    settings.validate()
    pairs = _cleaned(pairs)
    path = outputs.output_file(latents, LATENTS) if latents else None
    saved = load_gpt2(model)
    dtype = compute_dtype(settings.precision, saved.config.sizes.width)
    file = None
    if path:
        fitted_with = {
            "model": saved.fingerprint(),
            "latent_size": settings.latent_size,
            "margin": settings.margin,
            "precision": dtype,
        }
        file = LatentFile(path, fitted_with)
    sentences = list(dict.fromkeys(sentence for pair in pairs for sentence in pair))
    texts = dict(zip(sentences, framed_ids(saved, sentences), strict=True))
    _require_short(texts, min(MAX_TOKENS, saved.config.max_positions - 1))
    gpt2 = LanguageModel(saved, dtype)
    scorer = LanguageModel(load_gpt2(judge), dtype) if judge else gpt2  # fails before the fitting
    fitted = _encode(gpt2, texts, settings, file)
    rows = _decode(gpt2, pairs, texts, fitted, settings, guarded=file is None or file.guarded)

    described = []
    for index, (start, end) in enumerate(pairs):
        first, *_, last = rows[index * settings.points : (index + 1) * settings.points]
        described.append(
            {
                "start": start,
                "end": end,
                "recovered": [first["text"] == start, last["text"] == end],
                "steps": [fitted[start].steps, fitted[end].steps],
            }
        )
    surprisals = scorer.surprisals([row["text"] for row in rows])
    fluency = _fluency(rows, surprisals, scorer.surprisals(sentences))
    return {
        "pairs": described,
        **_measured(described, rows, surprisals),
        "fluency": {"judge": str(judge or model), **fluency},
    }


def _cleaned(pairs: Sequence[Pair]) -> list[Pair]:
    require(pairs, "There is no pair of sentences to interpolate; give at least one.")
    cleaned, problems = [], Problems()
    for number, pair in enumerate(pairs, 1):
        for side, sentence in zip(("start", "end"), pair, strict=True):
            with problems.noting(f"the {side} of pair {number}", number - 1):
                cleaned.append(sentence_text(sentence))
    problems.require_none("Cannot interpolate")
    return list(zip(cleaned[::2], cleaned[1::2], strict=True))


def _require_short(texts: dict[str, Ids], limit: int) -> None:
    problems = Problems()
    for sentence, ids in texts.items():
        if len(ids) - 2 > limit:
            problems.add(f"{sentence[:40]!r}…", f"longer than {limit} tokens; shorten it")
    problems.require_none("Cannot interpolate")


def _encode(
    gpt2: LanguageModel,
    texts: dict[str, Ids],
    settings: InterpolationSettings,
    file: LatentFile | None,
) -> dict[str, Latent]:
    """Each sentence's latent, from the file if it is there, and otherwise fitted and saved."""
    width, max_steps = gpt2.config.sizes.width, settings.max_steps
    require(
        settings.latent_size is None or 1 <= settings.latent_size <= width,
        f"--latent_size must be 1 to {width}.",
    )
    known = file.read() if file else {}
    new = [sentence for sentence in texts if sentence not in known]
    if not new:
        return known
    descend, size = compiled_descent(gpt2, settings), settings.latent_size or width
    fits = fit_latents(
        [texts[sentence] for sentence in new], descend, latent_size=size, max_steps=max_steps
    )
    saved_at = time.monotonic()
    try:
        for index, fit in progress_bar(fits, "recover", len(new), unit=" sentences"):
            known[new[index]] = Latent(np.asarray(fit.latent), int(fit.steps), bool(fit.reached))
            if file and time.monotonic() > saved_at + _SECONDS_BETWEEN_SAVES:
                file.add(known)
                saved_at = time.monotonic()
    finally:
        if file:
            file.add(known)
    return known


def _decode(
    gpt2: LanguageModel,
    pairs: Sequence[Pair],
    texts: dict[str, Ids],
    latents: dict[str, Latent],
    settings: InterpolationSettings,
    *,
    guarded: bool,
) -> list[dict[str, Any]]:
    """One row for each pair and each value of λ, with the text decoded from the mixed latent."""
    matrix = projection(settings.latent_size, gpt2.config.sizes.width)
    steering = {
        text: gpt2.origin(ids) + latents[text].vector @ matrix for text, ids in texts.items()
    }
    rows, mixtures, limits = [], [], []
    for index, (start, end) in enumerate(pairs):
        for point in range(settings.points):
            fraction = point / (settings.points - 1)
            rows.append({"pair": index, "lambda": fraction})
            mixtures.append((1 - fraction) * steering[start] + fraction * steering[end])
            limits.append(len(texts[start]) + len(texts[end]))  # room for both sentences
    # The ends are never guarded, since a given sentence may well repeat a phrase.
    guards = np.array([guarded and 0 < row["lambda"] < 1 for row in rows])
    decoded: dict[int, Decoded] = {}
    waiting = list(range(len(rows)))
    for scale in _SCALES:
        if waiting:
            vectors, lengths = scale * np.array(mixtures)[waiting], np.array(limits)[waiting]
            found = gpt2.decode(vectors, lengths, guards[waiting], settings.beams)
            decoded |= dict(zip(waiting, found, strict=True))
            waiting = [index for index in waiting if guards[index] and decoded[index].cut]
    return [
        row | each._asdict() | {"loops": measure.loops(each.text)}
        for row, each in zip(rows, decoded.values(), strict=True)
    ]


def _fluency(
    rows: list[dict[str, Any]], surprisals: list[Surprisal], ends: list[Surprisal]
) -> dict[str, Any]:
    """Covers every pair, so that leaving out the unrecovered ones cannot hide a bad mixture."""
    mixtures = [row for row in rows if 0 < row["lambda"] < 1]
    middle = [
        each for row, each in zip(rows, surprisals, strict=True) if 1 / 3 <= row["lambda"] <= 2 / 3
    ]
    return {
        "mixtures": len(mixtures),
        "loops": sum(row["loops"] for row in mixtures),
        "cut": sum(row["cut"] for row in mixtures),
        # One stock phrase for every pair would be fluent too.
        "distinct": len({row["text"] for row in mixtures}),
        "middle_perplexity": perplexity(middle),
        "ends_perplexity": perplexity(ends),
    }


def _measured(
    pairs: list[dict[str, Any]], rows: list[dict[str, Any]], surprisals: list[Surprisal]
) -> dict[str, Any]:
    """Adds the measures to each row, and averages them at each λ."""
    by_lambda: dict[float, list[tuple[Surprisal, measure.Measures]]] = {}
    for row, surprisal in zip(rows, surprisals, strict=True):
        pair = pairs[row["pair"]]
        measures = measure.compare(row["text"], pair["start"], pair["end"])
        row |= {"perplexity": perplexity([surprisal]), **measures}
        if all(pair["recovered"]):
            by_lambda.setdefault(row["lambda"], []).append((surprisal, measures))
    summary = []
    for fraction, entries in by_lambda.items():
        scored, each = zip(*entries, strict=True)
        means = {name: measure.mean(measures[name] for measures in each) for name in each[0]}
        summary.append(
            {"lambda": fraction, "pairs": len(each), "perplexity": perplexity(scored), **means}
        )
    return {"rows": rows, "summary": summary}
