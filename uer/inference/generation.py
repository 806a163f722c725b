"""From prompts to generated texts."""

from collections.abc import Iterable, Iterator

from uer.data.example import Example
from uer.inference.batching import Inferring, in_batches
from uer.model.generation import GenerativeLoss
from uer.model.search import GenerationOptions, write
from uer.nn.encoder import Encoder


def generate(
    encoder: Encoder,
    loss: GenerativeLoss,
    prompts: Iterable[Example],
    options: GenerationOptions,
    inferring: Inferring,
) -> Iterator[str]:
    def compute(prompts: list[Example], numbers: list[int]) -> list[str]:
        written = write(encoder, loss, prompts, options, numbers)
        kept = (prompt.tokens[1 : loss.prefix_length(prompt)].tolist() for prompt in prompts)
        return [
            loss.schema.target_tokenizer.decode(a + b) for a, b in zip(kept, written, strict=True)
        ]

    return in_batches(prompts, options.batch_size, compute, inferring)
