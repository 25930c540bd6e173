"""A frozen roberta-base beside transformers: encoding 30,000 words, and a whole fit on 100 sentences.

    python -m benchmarks.pretrained

The peer reads sorted batches, and is timed in whichever of bfloat16 and float32 is the faster for it.
"""

import os
from functools import partial

import numpy as np
import torch
import transformers

import emjax
from benchmarks.timing import print_ratio, print_setup, seconds
from emjax.models import pretrained
from experiments import corpora

NAME, WORDS, LABELLED = "FacebookAI/roberta-base", 30_000, 100
BATCH, TRAINING_BATCH, EPOCHS, RATE = 32, 8, 10, 5e-5
LOCAL = {"local_files_only": True, "use_kernels": False}  # so that no request to the hub is timed


def pieces(tokenizer: transformers.PreTrainedTokenizerBase, texts: list[list[str]]) -> transformers.BatchEncoding:
    return tokenizer(texts, is_split_into_words=True, padding=True, truncation=True, return_tensors="pt")


@torch.inference_mode()
def peer_encode(tokenizer: transformers.PreTrainedTokenizerBase, model: torch.nn.Module, texts: list) -> None:
    lengths = list(map(len, tokenizer(texts, is_split_into_words=True).input_ids))
    ordered = [texts[number] for number in np.argsort(lengths)]
    for start in range(0, len(ordered), BATCH):
        model(**pieces(tokenizer, ordered[start : start + BATCH]))


def first_piece_labels(inputs: transformers.BatchEncoding, labels: list[list[str]], names: list) -> torch.Tensor:
    targets = torch.full(inputs.input_ids.shape, -100)
    for row, own in enumerate(labels):
        owners = inputs.word_ids(row)
        for word in set(owners) - {None}:
            targets[row, owners.index(word)] = names.index(own[word])
    return targets


def fine_tuning(
    tokenizer: transformers.PreTrainedTokenizerBase, dtype: torch.dtype, train: emjax.Dataset, test: emjax.Dataset
) -> tuple[float, float]:
    """Its seconds and its accuracy."""
    names, models = (train + test).label_names, []

    def fit() -> None:
        model = transformers.AutoModelForTokenClassification.from_pretrained(
            NAME, num_labels=len(names), **LOCAL
        ).train()
        optimiser = torch.optim.AdamW(model.parameters(), RATE, fused=True)
        batches = np.array_split(np.argsort(train.lengths), len(train) // TRAINING_BATCH)
        random = np.random.default_rng(0)
        for number in np.concatenate([random.permutation(len(batches)) for _ in range(EPOCHS)]):
            part = train[batches[number]]
            inputs = pieces(tokenizer, part.tokens())
            with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
                loss = model(**inputs, labels=first_piece_labels(inputs, part.labels(), names)).loss
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        models.append(model.eval())

    taken, right = seconds(fit), 0
    for start in range(0, len(test), BATCH):
        part = test[start : start + BATCH]
        inputs = pieces(tokenizer, part.tokens())
        with torch.inference_mode():
            right += (models[0](**inputs).logits.argmax(-1) == first_piece_labels(inputs, part.labels(), names)).sum()
    return taken, float(right) / test.token_count


def main() -> None:
    os.environ["EMJAX_VECTOR_CACHE_GB"] = "0"
    torch.manual_seed(0)
    print_setup("torch", "transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME, add_prefix_space=True)
    data, test = corpora.ewt("train"), corpora.ewt("dev")[::5]
    texts = data[data.offsets[:-1] < WORDS].tokens()

    # The fit comes first, so that its time includes loading and compiling.
    train, fits = data[np.random.default_rng(0).permutation(len(data))[:LABELLED]], []
    own_fit = seconds(lambda: fits.append(emjax.fit(None, train, settings={"encoder": NAME})))
    own = pretrained.load(NAME)

    def peer(dtype: torch.dtype) -> partial:
        model = transformers.AutoModel.from_pretrained(
            NAME, dtype=dtype, num_hidden_layers=len(own.weights["layers"]), **LOCAL
        )
        return partial(peer_encode, tokenizer, model.eval())

    dtype = min((torch.float32, torch.bfloat16), key=lambda dtype: seconds(partial(peer(dtype), texts[:BATCH])))
    own_encoding = seconds(lambda: sum(map(len, own.compute(texts))))
    print_ratio(f"encoding {WORDS:,} words", own_encoding, {str(dtype): seconds(partial(peer(dtype), texts))})
    taken, accuracy = fine_tuning(tokenizer, dtype, train, test)
    print_ratio(f"a fit on {LABELLED} sentences", own_fit, {"fine-tuning": taken})
    print(f"accuracy: emjax {fits[0].evaluate(test)['accuracy']:.3f}, fine-tuning {accuracy:.3f}")


if __name__ == "__main__":
    main()
