"""Preference pairs and KTO rows."""

import pyarrow as pa

from .encoders import Entry, RowEncoder


class PairEncoder(RowEncoder):
    def encode(self, entries: list[Entry]) -> pa.Table | None:
        raise ValueError("Preference data cannot be encoded.")


class KtoEncoder(PairEncoder):
    pass
