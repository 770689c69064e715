"""Works out how to parse a model's replies, from what its chat template writes.

    known replies -> the template's text -> a grammar -> patterns -> round trips
                     probes                 infer_*      write_*     round_trips

`derivation` has these steps in order, and `grammar` the data that passes between them. Start with
those two. The result is a `ReplyFormat`, which a built repo stores and `runtime/` reads.
"""

from .derivation import derive_reply_format
from .misreadings import find_misread_replies

__all__ = ["derive_reply_format", "find_misread_replies"]
