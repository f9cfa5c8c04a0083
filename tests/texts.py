"""Made-up messages to a help desk, and a tiny encoder with random weights."""

import numpy as np
import pandas as pd

TOPICS = {
    "card": ["card", "pin", "blocked", "contactless", "退款", "💳"],
    "loan": ["loan", "interest", "mortgage", "instalment", "ऋण", "🏠"],
    "app": ["login", "password", "crash", "update", "пароль", "📱"],
}
FILLERS = ["please", "help", "my", "the", "is", "not", "again", "today", "why", "how", "can", "i"]


def messages(rows=600, seed=0):
    """The text gives the topic away, and only `urgent` tells a card from a stolen one."""
    random = np.random.default_rng(seed)
    topics, urgent = random.choice(list(TOPICS), rows), random.random(rows) < 0.5
    words = ([*random.choice(TOPICS[each], 2), *random.choice(FILLERS, 5)] for each in topics)
    return pd.DataFrame(
        {
            "message": [" ".join(random.permutation(each)) for each in words],
            "sender": [f"user{seed}.{number}@example.org" for number in range(rows)],
            "digest": [random.bytes(16).hex() for _ in range(rows)],
            "ticket": [f"T{seed}-{number:05}" for number in range(rows)],
            "urgent": urgent,
            "label": np.where(urgent & (topics == "card"), "stolen", topics),
        }
    )


def save_encoder(folder="tiny"):
    from transformers import BertConfig, BertModel, BertTokenizer

    known = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *FILLERS]
    known += [word for words in TOPICS.values() for word in words]
    BertTokenizer({word: number for number, word in enumerate(known)}).save_pretrained(folder)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16}
    BertModel(BertConfig(vocab_size=len(known), num_hidden_layers=1, **sizes)).save_pretrained(
        folder
    )
