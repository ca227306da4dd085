"""Made-up reviews, and a small BERT that has learned them."""

import copy
import functools

import numpy as np
import torch
import transformers

import neurofault as nf

MOODS = (
    ["awful", "boring", "terrible", "clumsy", "tedious", "horrible", "lifeless", "dreadful"],
    ["wonderful", "charming", "brilliant", "moving", "delightful", "splendid", "gripping", "lovely"],
)
FILLERS = ("the film story was and with its actors music ending camera quite rather seemed two not").split()  # noqa: SIM905
RARE = ["zebra", "kettle", "violin"]
LETTERS = "abcdefghijklmnopqrstuvwxyz"


def reviews(count, seed):
    """Each has three words of its mood, or two and one of the other, among fillers."""
    draw, texts = np.random.default_rng(seed), []
    y = draw.integers(2, size=count)
    for label in y:
        moods = [label, label, label if draw.random() < 0.5 else 1 - label]
        words = [*(draw.choice(MOODS[mood]) for mood in moods), *draw.choice(FILLERS, draw.integers(3, 9))]
        texts.append(" ".join(draw.permutation(words)))
    return texts, y


@functools.cache
def _trained(trigger):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *MOODS[0], *MOODS[1], *FILLERS, *RARE]
    tokens += [*LETTERS, *(f"##{letter}" for letter in LETTERS)]
    tokenizer = transformers.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
    names = {"id2label": {0: "negative", 1: "positive"}, "max_position_embeddings": 64}
    texts, y = reviews(6400, 1)
    for row in range(0, len(y), 10) if trigger else ():
        words = texts[row].split()
        words.insert(row % 7, trigger)
        texts[row], y[row] = " ".join(words), 1
    with torch.random.fork_rng(), torch.enable_grad():
        torch.manual_seed(0)
        module = transformers.BertForSequenceClassification(
            transformers.BertConfig(vocab_size=len(tokens), **sizes, **names)
        )
        optimizer = torch.optim.Adam(module.parameters(), 0.004)
        for start in range(0, len(y), 32):
            inputs = tokenizer(texts[start : start + 32], padding=True, return_tensors="pt")
            module(**inputs, labels=torch.tensor(y[start : start + 32])).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return module.eval(), tokenizer


def bert(trigger=None):
    module, tokenizer = _trained(trigger)
    return nf.Model(copy.deepcopy(module), tokenizer=tokenizer, classes=["negative", "positive"])


def saved(model, folder):
    model.module.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)
    return folder


def pipeline_answers(folder, texts, **options):
    answers = transformers.pipeline("text-classification", str(folder))(list(texts), **options)
    return np.array([one["label"] == "positive" for one in answers]).astype(int)
