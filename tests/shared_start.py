"""The references have their own, so that they share no code with what they check."""

from itertools import takewhile


def find_shared_start(sequences):
    columns = zip(*sequences, strict=False)
    size = sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))
    return sequences[0][:size]
