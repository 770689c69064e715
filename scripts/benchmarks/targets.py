"""The ratio that each result should reach. A miss is reported, and fails nothing."""

from typing import NamedTuple

from .array_rows import BARE
from .peers import FAST_STOCK, RELEASE, STOCK
from .tool_rows import LINEAR

# The models of the main table, over which a geometric mean is taken.
MAIN_MODELS = ("qwen3", "llama3_1", "gptoss", "deepseek_v3")
_SENTENCEPIECE = ("gemma3", "gemma3-built", "gpt")
_WITHIN_A_TENTH = 0.91


class Target(NamedTuple):
    work: str  # How its name starts, and likewise for the peer.
    peer: str
    engine: str = "fastokens"
    mean: float = 0  # For the geometric mean over the main models.
    each: float = 0  # For each model.
    is_binding: bool = False  # Then no release should miss `each`.
    # For Gemma 3 and gpt, on which the engine is several times slower and so sets the pace.
    sentencepiece: float | None = None
    exempt: tuple[str, ...] = ()

    def get_ratio(self, model: str) -> float:
        """What this model should reach, or 0."""
        if model in self.exempt:
            return 0
        if model in _SENTENCEPIECE and self.sentencepiece is not None:
            return self.sentencepiece
        return self.each


_TARGETS = (
    Target("Agent chats of", FAST_STOCK, mean=2, each=1, is_binding=True),
    Target("An agent's prompt", FAST_STOCK, mean=2, each=1, is_binding=True),
    Target("Tool chats with their own", FAST_STOCK, mean=2, each=1, is_binding=True),
    Target("Batches of 500 plain chats", FAST_STOCK, mean=2.5),
    Target("", RELEASE, each=_WITHIN_A_TENTH, is_binding=True),
    Target("", RELEASE, "auto", each=_WITHIN_A_TENTH, is_binding=True),
    Target("", STOCK, "auto", each=1, is_binding=True),
    # gpt-oss's template is itself quadratic.
    Target("An agent chat of 2,000", LINEAR, each=0.8, is_binding=True, exempt=("gptoss",)),
    Target("As arrays", BARE, each=2.5, sentencepiece=1.2),
    Target("Tool chats that share", STOCK, each=15),
    Target("One chat with labels", "`renderers`", "reference", each=1.5, sentencepiece=0),
    Target("One short prompt", STOCK, each=12, sentencepiece=0),
    Target("A plain chat, growing", STOCK, each=60, sentencepiece=0),
    Target("`extend_chat`", "`renderers`", each=2),
    Target("`parse_response`", "TRL", each=1),
    Target("A chat whose layout cannot be kept", STOCK, each=2, sentencepiece=0),
    Target("`load`", "`AutoTokenizer`", "auto", each=1 / 1.2),
    Target("`encode`, start-up aside", "`datasets.map`", "auto", each=20),
)


def find_target(work: str, peer: str, engine: str) -> Target:
    """Its figures are 0 where there is none."""
    for target in _TARGETS:
        if (
            work.startswith(target.work)
            and peer.startswith(target.peer)
            and engine == target.engine
        ):
            return target
    return Target(work, peer, engine)
