"""Made-up tables whose labels have known causes."""

import numpy as np
import pandas as pd

PLANTED_COLUMNS = ("x03", "x11", "c16")
PLANTED_WORDS = {"card": ["pin", "stolen"], "loan": ["mortgage", "rate"], "app": ["login", "crash"]}


def planted_table(rows: int, seed: int) -> pd.DataFrame:
    """Of 15 numbers and 5 categories, only `PLANTED_COLUMNS` bear on the label."""
    random = np.random.default_rng(seed)
    table: dict[str, np.ndarray] = {}
    table |= {f"x{number:02}": random.normal(50, 10, rows).round(1) for number in range(15)}
    table |= {f"c{number}": random.choice(list("abcd"), rows) for number in range(15, 20)}
    log_odds = 0.25 * (table["x03"] - table["x11"]) + np.where(table["c16"] < "c", 2, -2)
    is_yes = log_odds + random.logistic(size=rows) > 0
    return pd.DataFrame(table).assign(label=np.where(is_yes, "yes", "no"))


def planted_messages(rows: int, seed: int, length: int = 8) -> pd.DataFrame:
    """Among `length` words without meaning, one of `PLANTED_WORDS` gives the label."""
    random = np.random.default_rng(seed)
    fillers = [a + b + c for a in "bdfghjkvwz" for b in "aeiou" for c in ("x", "qu")]
    labels = random.choice(list(PLANTED_WORDS), rows)
    words = ([random.choice(PLANTED_WORDS[x]), *random.choice(fillers, length)] for x in labels)
    texts = [" ".join(random.permutation(each)) for each in words]
    return pd.DataFrame({"message": texts, "label": labels})


def first_named(reasons: pd.Series) -> pd.DataFrame:
    """The `side` of each reason's first list, and the `name` of the column or word at its head."""
    return reasons.str.extract(r'Towards (?P<side>[^:]+): "?(?P<name>\w+)')
