import dataclasses
import json

import numpy as np
import pytest
import torch

from mixmatch_jax.batch import PADDING
from mixmatch_jax.cli.main import run
from mixmatch_jax.config import OptimizerConfig
from mixmatch_jax.errors import UserError
from mixmatch_jax.latent import interpolation, measure, recovery
from mixmatch_jax.latent.finetuning import TextConfig, finetune_gpt2
from mixmatch_jax.latent.interpolation import interpolate
from mixmatch_jax.latent.language import Decoded, LanguageModel
from mixmatch_jax.latent.measure import as_text
from mixmatch_jax.latent.settings import InterpolationSettings
from mixmatch_jax.weights.gpt2 import load_gpt2
from tests.latent.test_gpt2 import greedy_without_cache


@pytest.mark.slow
def test_the_command_recovers_other_scripts_and_reuses_its_latents(
    small_gpt2, tmp_path, capsys, monkeypatch
):
    theirs, folder = small_gpt2
    (tmp_path / "pairs.csv").write_text("start,end\ncafé,犬\nA dog,café\n")
    flags = [f"--{name}={tmp_path / name}.json" for name in ("output", "latents")]
    command = ["interpolate", f"--model={folder}", f"--pairs={tmp_path}/pairs.csv", *flags]
    assert run(command) == 0
    printed = capsys.readouterr().out
    assert "0.00  café\n" in printed and "1.00  犬\n" in printed and "3 of 3" in printed
    rows = json.loads((tmp_path / "output.json").read_text())["rows"]
    assert [row["lambda"] for row in rows] == [0, 0.2, 0.4, 0.6, 0.8, 1] * 2

    latents = json.loads((tmp_path / "latents.json").read_text())["latents"]
    start, end = (np.array(latents[text]["vector"], "f4") for text in ("café", "犬"))
    for row in rows[:6]:
        mixture = (1 - row["lambda"]) * start + row["lambda"] * end
        tries = [greedy_without_cache(theirs, scale * mixture, 12) for scale in (1, 0.8, 0.6, 0.4)]
        ids = next((each for each in tries if len(each) < 12), tries[-1])
        assert row["text"] == load_gpt2(folder).tokenizer.decode(ids)

    monkeypatch.setattr(interpolation, "compiled_descent", None)
    assert run(command) == 0
    assert capsys.readouterr().out == printed
    assert run([*command, "--latent_size=8"]) == 1
    assert "another --latent_size" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ({"output": "pairs.csv"}, "another purpose"),
        ({"latents": "pairs.csv"}, "another purpose"),
        ({"output": "new.json", "latents": "new.json"}, "another purpose"),
        ({"output": "latents.json"}, "not an earlier file of interpolations"),
        ({"latents": "notes.json"}, "not an earlier file of latents"),
    ],
)
def test_no_output_replaces_another_kind_of_file(tmp_path, capsys, outputs, message):
    (tmp_path / "pairs.csv").write_text("start,end\na,b\n")
    (tmp_path / "latents.json").write_text('{"format_version": 1, "latents": {}}')
    (tmp_path / "notes.json").write_text('{"rows": []}')
    flags = {"pairs": "pairs.csv", "model": "absent"} | outputs
    assert run(["interpolate", *(f"--{f}={tmp_path / name}" for f, name in flags.items())]) == 1
    assert message in capsys.readouterr().err


def test_a_sentence_that_was_not_recovered_is_not_shown_as_if_it_were(small_gpt2, tmp_path):
    path = tmp_path / "latents.json"
    result = interpolate(
        [("café", "A dog")], small_gpt2[1], InterpolationSettings(max_steps=1), latents=path
    )
    assert not json.loads(path.read_text())["latents"]
    assert result["pairs"][0]["recovered"] == [False, False] and not result["summary"]
    assert result["rows"][0]["text"] != "café"
    assert "The start was NOT recovered (1 steps): café" in as_text(result)


def test_recovery_in_bfloat16(small_gpt2):
    result = interpolate(
        [("ab", "c")], small_gpt2[1], InterpolationSettings(precision="bfloat16", margin=1)
    )
    assert result["pairs"][0]["recovered"] == [True, True]


def test_a_smaller_latent_and_a_wider_margin(small_gpt2, tmp_path):
    path = tmp_path / "latents.json"
    result = interpolate(
        [("ab", "c")], small_gpt2[1], InterpolationSettings(latent_size=48, margin=1), latents=path
    )
    assert result["pairs"][0]["recovered"] == [True, True]
    latent = np.array(json.loads(path.read_text())["latents"]["c"]["vector"], "f4")
    steering = torch.tensor(latent @ recovery.projection(48, 96))
    ids = torch.tensor([[256, *load_gpt2(small_gpt2[1]).tokenizer.encode("c").ids]])
    logits = small_gpt2[0](inputs_embeds=small_gpt2[0].transformer.wte(ids) + steering).logits
    assert -logits.topk(2).values.diff().max() > 0.999


def test_waiting_sentences_take_the_places_of_finished_ones():
    texts = [[0, *[number] * (number % 40 + 1), 0] for number in range(1, 60)]
    lengths = set()

    def descend(row, fits):
        """Copies each text's token into its latent, and needs that many steps."""
        lengths.add(len(row.ids))
        used = (row.sentences != PADDING).sum()
        assert len(row.ids) == min(n for n in (16, 32, 48, 64, 96, 128, 192, 256) if n >= used)
        tokens = np.zeros(len(fits.steps), int)
        np.maximum.at(tokens, row.sentences, row.targets)
        steps = fits.steps + 1
        return fits._replace(latent=tokens[:, None] * 1.0, steps=steps, reached=steps == tokens)

    fits = dict(recovery.fit_latents(texts, descend, latent_size=1, max_steps=50))
    assert [(fits[i].latent[0], fits[i].steps, fits[i].reached) for i in range(59)] == [
        (number, min(number, 50), number <= 50) for number in range(1, 60)
    ]
    assert lengths == {256, 192, 128, 96, 64, 48, 32, 16}


@pytest.mark.parametrize(
    ("start", "message"),
    [(" ", r"start of pair 1\] the sentence is empty"), ("x" * 32, "longer than 31 tokens")],
)
def test_a_sentence_that_cannot_be_used(small_gpt2, start, message):
    with pytest.raises(UserError, match=message):
        interpolate([(start, "A dog")], small_gpt2[1])


def test_generated_control_characters_do_not_reach_the_terminal():
    pair = {"start": "a", "end": "b", "recovered": [True, True], "steps": [1, 1]}
    row = {"pair": 0, "lambda": 0.5, "text": "é\x1b[2J\n", "cut": True, "loops": False}
    assert as_text({"pairs": [pair], "rows": [row]}).endswith("0.50  é\\x1b[2J\\n [cut]")


def test_the_measures_of_a_case_worked_by_hand():
    measures = measure.compare(
        "Two cats are sitting in the left box",
        start="Two dogs are in the left image",
        end="One image has three cats",
    )
    assert measures == pytest.approx(
        {
            "start_words": 5 / 10,
            "end_words": 1 / 12,
            "start_numbers": 1,
            "start_sides": 1,
            "start_objects": 0,
            "start_counts": 0,
            "end_numbers": 0,
            "end_sides": None,
            "end_objects": 1,
            "end_counts": 0,
            "new_objects": 1 / 2,
            "objects_of_both": 0,
        }
    )
    assert measure.facts("One image has 3 red dresses")["numbers"] == {"3"}
    singular, plural = "dress, puppy, box, bus, horse", "dresses, puppies, boxes, buses, horses"
    assert measure.facts(singular) == measure.facts(plural)
    for mixture, has_both in (("A dog on grass", 0), ("Sand beside grass", 1)):
        measures = measure.compare(mixture, "A dog on grass", "A dog on sand")
        assert measures["objects_of_both"] == has_both


def test_fine_tuning_lowers_perplexity_and_never_trains_on_held_out_lines(small_gpt2, tmp_path):
    lines = [f"{count} dogs sit." for count in range(40)]
    (tmp_path / "text.txt").write_text("\n".join([*lines, "dogs sit. " * 9]))
    (tmp_path / "held.jsonl").write_text("\n".join(json.dumps({"sentence": s}) for s in lines[:5]))
    config = TextConfig(
        text=str(tmp_path / "text.txt"),
        held_out=str(tmp_path / "held.jsonl"),
        init_from=str(small_gpt2[1]),
        steps=30,
        optimizer=OptimizerConfig(1e-3),
    )
    result = finetune_gpt2(config, tmp_path / "run")
    assert (result["sentences"], result["held_out"]) == (36, 5)
    assert result["perplexity_after"] < 10 < 100 < result["perplexity_before"]
    wanted = dataclasses.replace(load_gpt2(small_gpt2[1]).config, steered=True)
    assert load_gpt2(tmp_path / "run").config == wanted


@pytest.mark.slow
def test_a_steered_model_writes_sentences_from_their_words_alone(small_gpt2, tmp_path):
    lines = [f"{count} {animal}" for count in "123456" for animal in ("dog", "cat", "hen", "ox")]
    (tmp_path / "text.txt").write_text("\n".join(lines))
    (tmp_path / "held.txt").write_text("1 dog\n2 cat")
    files = {"text": str(tmp_path / "text.txt"), "held_out": str(tmp_path / "held.txt")}
    config = TextConfig(**files, init_from=str(small_gpt2[1]), steps=400, dropout=0.0)
    config.optimizer.learning_rate = 3e-3
    finetune_gpt2(config, tmp_path / "run")
    pairs = [("3 dog", "4 cat")]
    result = interpolate(pairs, tmp_path / "run", judge=small_gpt2[1])
    assert result["pairs"][0]["steps"] == [0, 0] and all(result["pairs"][0]["recovered"])
    assert {row["text"] for row in result["rows"]} <= set(lines)
    own = interpolate(pairs, tmp_path / "run")["fluency"]
    assert own["ends_perplexity"] < 30 < result["fluency"]["ends_perplexity"]


def test_only_a_mixture_that_runs_on_is_decoded_again_with_weaker_steering(small_gpt2, monkeypatch):
    calls = []

    def decode(self, steering, limits, guarded, beams):
        calls.append(steering)
        cut = [[True, False, True, False], [True], [False]][len(calls) - 1]
        return [Decoded(f"try {len(calls)}", each) for each in cut]

    monkeypatch.setattr(LanguageModel, "decode", decode)
    rows = interpolate([("a", "b")], small_gpt2[1], InterpolationSettings(points=4))["rows"]
    assert [row["text"] for row in rows] == ["try 1", "try 1", "try 3", "try 1"]
    np.testing.assert_allclose(calls[2], 0.6 * calls[0][2:3], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "loops"),
    [
        ("a yellow yellow house", True),
        ("One flower and one flower, and a vase.", True),
        ("It is facing right, he is facing right and she is facing right.", True),
        ("A dog walks in a park, and a dog walks in a field.", True),
        ("a bananananana", True),
        ("The left image shows a dog, and the right image shows a dog.", False),
        ("In the theatre, 10000 people sit.", False),
    ],
)
def test_what_counts_as_a_loop(text, loops):
    assert measure.loops(text) == loops
