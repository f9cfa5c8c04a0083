"""Reading what the W&B client recorded offline."""

import json
import os
import struct
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record


def records(path):
    """A .wandb file is a LevelDB log: 32 KiB blocks of chunks, each with a 7-byte header."""
    content, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(content):
        if (left := -at % 32768) in range(1, 7):
            at += left
            continue
        _, size, kind = struct.unpack_from("<IHB", content, at)
        pending += content[at + 7 : at + 7 + size]
        at += 7 + size
        if kind in (1, 4):  # a whole record, or its last chunk
            yield Record.FromString(pending)
            pending = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def recorded(folder):
    files = sorted(Path(folder).glob("wandb/offline-run-*/*.wandb"))
    everything = [record for path in files for record in records(path)]
    runs = [record.run for record in everything if record.HasField("run")]
    history = [values(record.history.item) for record in everything if record.HasField("history")]
    summary = values(item for record in everything for item in record.summary.update)
    return runs, history, summary


def log_in(server):
    os.environ.update(WANDB_BASE_URL=server.url, WANDB_API_KEY="0" * 40)
