"""The same steps on transformers' `LxmertModel`, with a fused optimizer."""

import functools
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch._inductor import config as inductor_config
from torch.nn import functional

from benchmarks import workload
from benchmarks.turns import Stopwatch
from benchmarks.workload import Case

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
Examples = dict[str, Tensor]


def describe_device() -> dict[str, Any]:
    """The matrix rates tell whether bfloat16 is worth timing, as it crawls where emulated."""
    rates = {}
    for dtype in ("float32", "bfloat16"):
        size = 1024 if DEVICE == "cpu" else 8192
        matrix = torch.randn(size, size, dtype=getattr(torch, dtype), device=DEVICE)
        watch = Stopwatch(functools.partial(torch.mm, matrix, matrix), wait)
        rates[dtype] = 2 * size**3 / min(watch.seconds() for _ in range(3))
    return {
        "platform": DEVICE,
        "version": str(torch.__version__),  # its own class would need PyTorch to unpickle
        "transformers": transformers.__version__,
        "matrix_flops": rates,
    }


class Peer:
    def __init__(self, case: Case) -> None:
        sizes = workload.MODELS[case.model]
        config = transformers.LxmertConfig(
            hidden_size=sizes.width,
            num_attention_heads=sizes.num_heads,
            intermediate_size=sizes.mlp_width,
            l_layers=sizes.language_layers,
            r_layers=sizes.object_layers,
            x_layers=sizes.cross_layers,
        )
        wide = 2 * sizes.width
        self.encoder = transformers.LxmertModel(config)
        self.head = nn.Sequential(
            nn.Linear(wide, wide), nn.GELU(), nn.LayerNorm(wide), nn.Linear(wide, 2)
        )
        self.modules = nn.ModuleList([self.encoder, self.head]).to(DEVICE)
        self.optimizer = torch.optim.AdamW(
            self.modules.parameters(),
            workload.LEARNING_RATE,
            weight_decay=workload.WEIGHT_DECAY,
            fused=True,
        )
        # Compiling only the pooled output lets PyTorch drop the work that it does not need.
        # On a GPU, CUDA graphs spare it the cost of launching each kernel.
        mode = "reduce-overhead" if DEVICE == "cuda" else "default"
        self.features = torch.compile(
            self._features, dynamic=False, mode=mode, disable=not case.compiled
        )
        self.autocast = torch.autocast(DEVICE, torch.bfloat16, enabled=case.dtype == "bfloat16")
        self.encodes_twice = case.paper

    def _features(self, ids: Tensor, mask: Tensor, features: Tensor, boxes: Tensor) -> Tensor:
        ids, mask = (rows.repeat_interleave(workload.IMAGES, 0) for rows in (ids, mask))
        outputs = self.encoder(
            ids, features.flatten(0, 1), boxes.flatten(0, 1), attention_mask=mask
        )
        return outputs.pooled_output.reshape(len(features), -1)

    def encode(self, examples: Examples, rows: slice | Tensor = slice(None)) -> Tensor:
        names = ("token_ids", "token_mask", "features", "boxes")
        return self.features(*(examples[name][rows] for name in names))

    def inference(self, examples: Examples, rows: slice = slice(None)) -> Tensor:
        self.modules.eval()
        with torch.no_grad(), self.autocast:
            return self.head(self.encode(examples, rows)).float().softmax(-1)

    def supervised(self, examples: Examples) -> Tensor:
        self.modules.train()
        with self.autocast:
            logits = self.head(self.encode(examples))
        return self._update(functional.cross_entropy(logits.float(), examples["labels"].long()))

    def mixmatch(self, examples: Examples) -> Tensor:
        size = len(examples["labels"])
        half = size // 2
        guesses = self.inference(examples, slice(half, None)).argmax(-1)
        targets = functional.one_hot(torch.cat([examples["labels"][:half], guesses]), 2).float()
        alpha = torch.full((size, 1), workload.ALPHA, device=DEVICE)
        weights = torch.distributions.Beta(alpha, alpha, validate_args=False).sample()
        weights, partners = torch.maximum(weights, 1 - weights), torch.randperm(size, device=DEVICE)
        self.modules.train()
        with self.autocast:
            own = self.encode(examples)
            others = self.encode(examples, partners) if self.encodes_twice else own[partners]
            logits = self.head(weights * own + (1 - weights) * others).float()
        targets = weights * targets + (1 - weights) * targets[partners]
        labeled = functional.cross_entropy(logits[:half], targets[:half])
        return self._update(
            labeled + functional.mse_loss(logits[half:].softmax(-1), targets[half:])
        )

    def _update(self, loss: Tensor) -> Tensor:
        loss.backward()
        nn.utils.clip_grad_norm_(self.modules.parameters(), workload.CLIP_NORM, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return loss.detach()


class Contender:
    def __init__(self, case: Case) -> None:
        self._peer = Peer(case)
        arrays = workload.random_examples(case.batch_size)
        self._examples = {name: torch.tensor(each, device=DEVICE) for name, each in arrays.items()}

    def start(self, task: str) -> float:
        """The seconds of its first step."""
        step = functools.partial(getattr(self._peer, task), self._examples)
        # Freezing lets torch.compile cast and pack the weights once, where they do not change.
        with inductor_config.patch(freezing=task == "inference"):
            self._watch = Stopwatch(step, wait)
        return self._watch.first_seconds

    def seconds(self) -> float:
        return self._watch.steady_seconds()

    def peak_bytes(self) -> int:
        return workload.held_gpu_bytes() if DEVICE == "cuda" else workload.peak_resident_bytes()


def wait(_: object) -> None:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
