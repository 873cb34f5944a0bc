"""Reads the files that W&B writes offline."""

import json
import os
from pathlib import Path
from types import SimpleNamespace


def wandb_runs():
    """What the W&B client wrote offline under the current folder, oldest first."""
    from wandb.proto.wandb_internal_pb2 import Record

    def values(items):
        return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}

    runs = []
    for path in sorted(Path("wandb").glob("offline-run-*/*.wandb"), key=os.path.getmtime):
        records = [Record.FromString(data) for data in log_records(path.read_bytes())]
        (run,) = (record.run for record in records if record.HasField("run"))
        history = [values(record.history.item) for record in records if record.HasField("history")]
        runs.append(
            SimpleNamespace(
                id=run.run_id,
                project=run.project,
                name=run.display_name,
                group=run.run_group,
                preempted=any(record.HasField("preempting") for record in records),
                config=values(run.config.update),
                history=[{key: value for key, value in row.items() if key[0] != "_"} for row in history],
                step_metrics=[(record.metric.glob_name, record.metric.step_metric) for record in records],
                summary={k: v for record in records for k, v in values(record.summary.update).items()},
            )
        )
    return runs


def log_records(data):
    """A .wandb file is a LevelDB log: blocks of 32 KiB, holding chunks with a checksum, a length and a kind."""
    at, record = 7, b""
    while at + 7 <= len(data):
        if (left := -at % 32768) and left < 7:
            at += left
            continue
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        record, at = record + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):  # a whole record, or the last part of one
            yield record
            record = b""
