"""The dataset job: rows to Parquet shards of ids, and a report."""

from .run import encode_dataset

__all__ = ["encode_dataset"]
