"""`recovery.compiled_descent`, written for transformers' GPT-2."""

import torch
import transformers

from mixmatch_jax.batch import PADDING, Packed
from mixmatch_jax.latent.recovery import (
    EPSILON,
    FIRST_DECAY,
    SECOND_DECAY,
    STEPS_TO_HALF_RATE,
    Descent,
    LatentFit,
)
from mixmatch_jax.latent.settings import InterpolationSettings


def torch_descent(
    source: str, dtype: str, settings: InterpolationSettings, *, compiled: bool
) -> Descent:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    # The frozen weights are cast once, and the activation is PyTorch's fused one.
    model = transformers.GPT2LMHeadModel.from_pretrained(
        source, dtype=getattr(torch, dtype), activation_function="gelu_pytorch_tanh"
    )
    model.to(device).eval().requires_grad_(False)

    def loss(latents: torch.Tensor, text: Packed, owners: torch.Tensor) -> tuple[torch.Tensor, ...]:
        embeddings = model.transformer.wte(text.ids) + latents[text.sentences]
        logits = (
            model(
                inputs_embeds=embeddings[None].to(model.dtype),
                position_ids=text.positions[None],
                attention_mask=(text.sentences[:, None] == text.sentences).tril()[None, None],
                use_cache=False,
            )
            .logits[0]
            .float()
        )
        with torch.no_grad():
            leaders = logits.topk(2)
            has_rival = (
                leaders.values[:, 1]
                > logits.gather(1, text.targets[:, None])[:, 0] - settings.margin
            )
        targets = torch.where(owners.any(0), text.targets, -100)
        total = torch.nn.functional.cross_entropy(
            logits / settings.temperature, targets, reduction="sum"
        )
        return total, ~(owners & has_rival).any(-1)

    forward = torch.compile(loss, dynamic=True) if compiled else loss

    def descend(text: Packed, fits: LatentFit) -> LatentFit:
        used = text.sentences != PADDING  # PyTorch needs no fixed shape
        text = Packed(*(torch.tensor(array[used], device=device).long() for array in text))
        latent, first, second, steps, _ = (torch.tensor(array, device=device) for array in fits)
        owners = text.sentences == torch.arange(len(steps), device=device)[:, None]
        while True:
            leaf = latent.detach().requires_grad_()
            total, reached = forward(leaf, text, owners)
            (gradients,) = torch.autograd.grad(total, leaf)
            gradients /= gradients.norm(dim=-1, keepdim=True) + EPSILON
            finished = reached | (steps >= settings.max_steps)
            moving, count = ~finished[:, None], steps[:, None] + 1
            first = torch.where(moving, first.lerp(gradients, 1 - FIRST_DECAY), first)
            second = torch.where(moving, second.lerp(gradients**2, 1 - SECOND_DECAY), second)
            mean, square = first / (1 - FIRST_DECAY**count), second / (1 - SECOND_DECAY**count)
            rate = settings.learning_rate / (1 + count / STEPS_TO_HALF_RATE)
            latent = latent - moving * rate * mean / (square.sqrt() + EPSILON)
            steps = steps + ~finished
            if (finished & owners.any(-1)).any():
                return LatentFit(
                    *(x.cpu().numpy() for x in (latent, first, second, steps, reached))
                )

    return descend
