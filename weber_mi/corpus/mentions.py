"""Count the integers from 1 to 1000 in text, as English writes them."""

import numpy as np

from weber_mi.files.counts import LARGEST, Counts

_IS_LETTER = np.array([bytes([byte]).isalpha() or byte == ord("_") for byte in range(256)])
_PAD = b"    "


def count_mentions(text: bytes) -> Counts:
    """Count how often a text mentions each integer from 1 to 1000.

    A run of digits counts unless it touches a letter ("3rd", "mp3"), is part of a decimal ("3.14",
    ".5") or of a grouped number ("2,500"), or begins with a zero. "1,000" counts as 1000. `text`
    must be in an encoding that extends ASCII, and not be cut in the middle of a number.
    """
    data = np.frombuffer(b"".join((_PAD, text, _PAD)), np.uint8)
    is_digit = data - np.uint8(ord("0")) < 10
    edges = np.flatnonzero(is_digit[1:] != is_digit[:-1]) + 1
    start = edges[::2]
    end = edges[1::2]
    length = end - start
    before = data[start - 1]
    after = data[end]
    value = np.zeros(len(start), np.int64)
    for place in range(4):
        value = np.where(place < length, 10 * value + data[start + place] - ord("0"), value)

    # A point is decimal unless it ends a word or an ellipsis, as in "No.5" and "and...5".
    ends_something = _IS_LETTER[data[start - 2]] | (data[start - 2] == ord("."))
    opens = (
        ~_IS_LETTER[before] & ((before != ord(".")) | ends_something) & (data[start] != ord("0"))
    )
    closes = ~_IS_LETTER[after] & ~((after == ord(".")) & is_digit[end + 1])

    # joined[i] says that a thousands separator joins run i - 1 to run i.
    joined = np.zeros(len(start) + 1, bool)
    adjacent = (after[:-1] == ord(",")) & (start[1:] == end[:-1] + 1)
    joined[1:-1] = adjacent & (length[:-1] <= 3) & (length[1:] == 3)
    first = opens & ~joined[:-1]
    last = closes & ~joined[1:]

    counts = np.bincount(value[first & last & (length <= 4)], minlength=LARGEST + 1)
    thousand = first[:-1] & joined[1:-1] & last[1:] & (value[:-1] == 1) & (value[1:] == 0)
    counts[1000] += thousand.sum()
    return counts[1 : LARGEST + 1]
