"""A short account of how two versions' results differ."""

from itertools import groupby
from operator import itemgetter

from tests.release.calls import is_refusal
from tests.shared_start import find_shared_start

_CONTEXT = 12  # Tokens on each side of the first difference.
_NOT_IDS = ("attention_mask", "assistant_masks", "message_indices")


def describe(chat, call, old, new, decode):
    options = {name: value for name, value in call.options.items() if name != "tools"}
    if "history" in options:
        options["history"] = ...
    lines = [f"{call.method} {options}, on the chat {chat.shape!r}", f"  chat: {chat.messages}"]
    if is_refusal(new):
        lines.append(f"  old: ends {_show_end(old, decode)!r}")
        lines.append(f"  new: {type(new).__name__}: {new}")
    else:
        lines += _compare(old, new, decode)
    return "\n".join(lines)


def _show_end(found, decode):
    if isinstance(found, str):
        return found[-8 * _CONTEXT :]
    if isinstance(found, dict):
        return _show_end(next(iter(found.values())), decode)
    if found and isinstance(found[0], list):
        return _show_end(found[-1], decode)
    return decode(found[-2 * _CONTEXT :])


def _compare(old, new, decode):
    if isinstance(old, str):
        at = len(find_shared_start([old, new]))
        window = slice(max(0, at - 4 * _CONTEXT), at + 4 * _CONTEXT)
        return [f"  old: {old[window]!r}", f"  new: {new[window]!r}"]
    if isinstance(old, list):
        return _compare_row({"ids": old}, {"ids": new}, decode)
    if old.keys() != new.keys():
        return [f"  old: {list(old)}", f"  new: {list(new)}"]
    if not isinstance(old.get("dropped_tokens"), list):
        return _compare_row(old, new, decode)
    old_rows, new_rows = _split_rows(old), _split_rows(new)
    if len(old_rows) != len(new_rows):
        return [f"  old: {len(old_rows)} rows", f"  new: {len(new_rows)} rows"]
    pairs = zip(old_rows, new_rows, strict=True)
    return next(_compare_row(*pair, decode) for pair in pairs if pair[0] != pair[1])


def _split_rows(batch):
    return [dict(zip(batch, row, strict=True)) for row in zip(*batch.values(), strict=True)]


def _compare_row(old, new, decode):
    key = next(key for key in old if old[key] != new[key])
    if not isinstance(old[key], list):
        return [f"  old {key}: {old[key]}", f"  new {key}: {new[key]}"]
    at = len(find_shared_start([old[key], new[key]]))
    window = slice(max(0, at - _CONTEXT), at + _CONTEXT)
    return [
        f"  old {key}, around token {at}: {_show(old, key, window, decode)}",
        f"  new {key}, around token {at}: {_show(new, key, window, decode)}",
    ]


def _show(row, key, window, decode):
    """Ids token by token, and any other column as the runs of text that share a value."""
    values = row[key][window]
    if key == "labels":
        values = ["untrained" if label == -100 else "trained" for label in values]
    elif key not in _NOT_IDS:
        return [decode([each]) for each in values]
    pairs = zip(values, row["input_ids"][window], strict=True)
    runs = groupby(pairs, key=itemgetter(0))
    return [(value, decode([each for _, each in run])) for value, run in runs]
