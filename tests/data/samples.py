"""Chats and files for the dataset tests."""

import csv
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq


def chat(*texts):
    return [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)]


def make_chats(count):
    random_ = random.Random(0)
    words = ["the", "sun", "sets", "over", "東京", "and", "a", "fox", "🦊", "runs", "2024", "\n"]

    def write():
        return " ".join(random_.choices(words, k=random_.randint(1, 12)))

    return [chat(*(write() for _ in range(random_.choice([2, 4])))) for _ in range(count)]


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def save_rows(path, rows):
    """In the format that the name asks for."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(rows), path, compression="none", use_dictionary=False)
    elif path.suffix == ".csv":
        with path.open("w", encoding="utf-8", newline="") as stream:
            csv.writer(stream).writerows([rows[0], *map(dict.values, rows)])
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    else:
        write_jsonl(path, rows)
    return path


def read_output(folder):
    return pq.read_table(folder).to_pylist()


def read_files(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder): path.read_bytes() for path in files}
