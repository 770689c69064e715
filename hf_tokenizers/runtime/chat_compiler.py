"""Steps 2 to 4 for one template, done once for each shape of conversation.

The shape is all that the template can see: the roles, tools and options, but not the texts.
"""

from __future__ import annotations

from collections.abc import Callable
from datetime import datetime
from typing import Any

from .chat_frames import Habits
from .chat_layout import Layout, Loss, Tokens, lay_out
from .chat_messages import KNOWN_ROLES, NO_MESSAGE, Conversation, Request, name_message
from .chat_packing import Chat, Program, Selection, fill
from .chat_placeholders import SHIELD
from .chat_rendering import DirectRenderer, Renderer
from .chat_shields import Shields
from .chat_spans import Bridges
from .chat_stand_ins import Constants, Dialect, StandIns
from .chat_values import dump_json
from .plain_text import ChatError
from .vocabulary import Vocabulary

CACHE_BYTES = 32 << 20
MAX_CONSTANTS = 256
FREQUENT_USES, MAX_COUNTED_TOOLS = 8, 10_000
_INPUTS = {"messages", "tools", "documents", "add_generation_prompt"}
_USUAL = {
    train_on: Selection(train_on or "assistant") for train_on in (None, "assistant", "last", "all")
}


class Cache:
    """What was traced while the template was known to look for just these constants."""

    def __init__(self, constants: Constants) -> None:
        self.constants, self.size = constants, 0
        self.programs: dict[tuple[Any, ...], Program | None] = {}  # None: it cannot be traced.
        self.bridges: dict[tuple[Any, ...], Bridges] = {}


class Compiler:
    def __init__(
        self, habits: Habits, vocabulary: Vocabulary, encode_codes: Callable[[Any], bytes] | None
    ) -> None:
        self.habits, self._vocabulary = habits, vocabulary
        self._tokens = Tokens({**vocabulary.control_tokens, **vocabulary.marker_tokens})
        self.shields = Shields(self._tokens.ids, habits.template)
        markers = frozenset(vocabulary.marker_tokens)
        self._dialect = Dialect(habits, self.shields, markers, encode_codes)
        self._sought = habits.sought
        self._caches: dict[frozenset[str], Cache] = {}  # By the tokens that text may spell.
        self._tool_uses: dict[int, int] = {}  # By the hash of a list of tools.
        self.options = habits.template.variables - _INPUTS
        vocabulary.check_matching(habits.written_tokens)

    def plan(self, conversation: Conversation, request: Request) -> Chat:
        if not conversation.messages:
            raise ChatError("the conversation is empty; give at least one message", "empty")
        cache = self._caches.get(request.allowed_special) or self._open_cache(request)
        seals_tools = conversation.tools is not None and self._seals(conversation.tools, request)
        shape, texts, muted = self._find_shape(conversation, request, cache.constants, seals_tools)
        program = None if request.direct else cache.programs.get(shape, _UNKNOWN)
        if program is _UNKNOWN or (
            program and program.layout.clock and _is_stale(program, request)
        ):
            program = self._trace(conversation, request, cache, shape, seals_tools)
            if cache.constants.sought != self._sought:  # The shape must show what was learnt.
                self._caches = {}
                return self.plan(conversation, request)
        if program and (program.layout.compared or not program.layout.is_exact):
            fits = self._fits(program.layout, texts, conversation, request, cache)
            program = program if fits else None
        if program is None:
            program, texts = self._render_directly(conversation, request, cache)
        selection = (
            Selection(request.train_on or "assistant", muted) if muted else _USUAL[request.train_on]
        )
        for loss in program.layout.losses:
            self._judge(loss, program.layout, conversation, request, selection)
        if not (request.train_on or request.mask):
            return Chat(conversation, request, program, texts, [])
        edges = program.list_edges(selection)
        if request.train_on and (not edges or len(muted) == len(conversation.messages)):
            raise ChatError(
                f"nothing to train: train_on={request.train_on!r} selects no message with a weight "
                "above 0",
                "nothing to train",
            )
        return Chat(conversation, request, program, texts, edges)

    def _seals(self, tools: str, request: Request) -> bool:
        """Tools that keep coming are better made part of the shape, and so encoded only once."""
        if request.allowed_special or not self.habits.only_writes_tools:
            return False
        if len(self._tool_uses) > MAX_COUNTED_TOOLS:
            self._tool_uses = {}
        uses = self._tool_uses[hash(tools)] = self._tool_uses.get(hash(tools), 0) + 1
        return uses < FREQUENT_USES

    def _fits(
        self,
        layout: Layout,
        texts: list[Any],
        conversation: Conversation,
        request: Request,
        cache: Cache,
    ) -> bool:
        """Whether a layout that depends on its texts is right for these."""
        distinct = {texts[at].strip() for at in layout.compared}
        if layout.is_exact and len(distinct) == len(layout.compared):
            return True
        if any(loss.field != "reasoning" for loss in layout.losses):
            return False
        renderer = Renderer(self._dialect, cache.constants, conversation, request, "real")
        renderer.trace.marks_tags = False
        filled = "".join([fill(part, texts) for part in layout.parts])
        return renderer.render_whole().replace(SHIELD, "") == filled

    def _open_cache(self, request: Request) -> Cache:
        allowed = request.allowed_special
        for token in sorted(allowed - self._tokens.ids.keys()):
            raise ValueError(f"allowed_special: {token!r:.60} is no control token or marker")
        cache = Cache(Constants(self._sought, self._dialect.markers | allowed))
        self._caches = {**dict(list(self._caches.items())[-3:]), allowed: cache}
        return cache

    def _find_shape(
        self, conversation: Conversation, request: Request, constants: Constants, seals_tools: bool
    ) -> tuple[tuple[Any, ...], list[Any], frozenset[int]]:
        """The shape, the texts that it hides, and the messages that are not to be trained."""
        shape: list[Any] = [request.ending, request.train_on is None, request.mask]
        texts: list[Any] = []
        stand_ins, muted, initials = None, _NONE, constants.initials
        for message in conversation.messages:
            text = message.get("content")
            if len(message) == 2 and type(text) is str and text and not text.isspace():
                for initial in initials:
                    if initial in text and constants.occur_in(text):
                        break
                else:
                    if message["role"] != "tool":  # One placeholder is all that it shows.
                        shape.append(message["role"])
                        texts.append(text)
                        continue
            if stand_ins is None:
                stand_ins = StandIns(self._dialect, constants, request)
                stand_ins.texts = texts
            at, first = len(shape) - 3, len(stand_ins.origins)
            try:
                shown = stand_ins.show_message(message, at)
            except ChatError as error:
                raise error.at(name_message(conversation.indices[at])) from None
            origins = stand_ins.origins[first:]
            is_usual = (
                len(shown) == 2 and len(origins) == 1 and shown.get("content") == stand_ins.latest
            )
            is_usual = is_usual and origins[0].muted is None and message["role"] != "tool"
            shape.append(
                message["role"] if is_usual else (repr(shown), *(o.muted for o in origins))
            )
            if "weight" in message:
                muted |= {at}
        if (
            conversation.tools is not None
            or conversation.options
            or conversation.documents is not None
            or request.as_sampled
        ):
            documents, tools = None, conversation.tools
            if conversation.documents is not None or seals_tools:
                stand_ins = stand_ins or StandIns(self._dialect, constants, request)
                stand_ins.texts = texts
                documents = repr(stand_ins.show_documents(conversation.documents))
                tools = repr(stand_ins.show_tools(tools, True)) if seals_tools else tools
            shape.append(((tools, _dump_options(conversation), request.as_sampled, documents),))
        return tuple(shape), texts, muted

    def _trace(
        self,
        conversation: Conversation,
        request: Request,
        cache: Cache,
        shape: tuple[Any, ...],
        seals_tools: bool,
    ) -> Program | None:
        self._check_options(conversation)
        renderer = Renderer(
            self._dialect, cache.constants, conversation, request, "hidden", seals_tools
        )
        trace = renderer.trace
        try:
            layout = lay_out(renderer, self._tokens, self._get_bridges(cache, conversation, False))
        except ChatError:  # Direct rendering says whether the real texts are refused too, and why.
            layout = None
        if trace.new_constants and len(self._sought) < MAX_CONSTANTS:
            self._sought |= trace.new_constants
        program = Program(layout, self._vocabulary) if layout else None
        size = 1000 + 4 * len(repr(shape)) + (layout.measure() if layout else 0)
        if cache.size + size > CACHE_BYTES:
            cache.programs, cache.bridges, cache.size = {}, {}, 0
        if size < CACHE_BYTES // 4:
            cache.programs[shape], cache.size = program, cache.size + size
        return program

    def _render_directly(
        self, conversation: Conversation, request: Request, cache: Cache
    ) -> tuple[Program, list[Any]]:
        self._check_options(conversation)
        renderer = DirectRenderer(
            self._dialect, cache.constants, conversation, request, self._tokens.pattern
        )
        layout = lay_out(renderer, self._tokens, self._get_bridges(cache, conversation, True))
        return Program(layout, self._vocabulary), renderer.texts

    def _get_bridges(self, cache: Cache, conversation: Conversation, direct: bool) -> Bridges:
        tools, documents = conversation.tools, conversation.documents
        given = tools is None, tools in ("", "[]"), documents is None, not documents
        key = (*given, _dump_options(conversation), direct)
        bridges = cache.bridges.setdefault(key, {})
        if len(bridges) > 256 or len(cache.bridges) > 64:
            cache.bridges = {}
        return bridges

    def _check_options(self, conversation: Conversation) -> None:
        for name in (conversation.options or {}).keys() - self.options:
            known = ", ".join(sorted(self.options - self.habits.special_tokens.keys())) or "none"
            problem = f"the chat template has no option {name!r:.60}"
            raise ChatError(f"{problem}; the options that it reads are: {known}", "unknown option")

    def _judge(
        self,
        loss: Loss,
        layout: Layout,
        conversation: Conversation,
        request: Request,
        selection: Selection,
    ) -> None:
        """Raise, unless the caller accepts this loss or it is old reasoning that nobody trains."""
        field, at = loss
        if request.accepts(field, at):
            return
        advice, cause = f"accept that with drop=[{field!r}]", f"lost {field.replace('_', ' ')}"
        if field == "reasoning":
            is_last = at == len(conversation.messages) - 1 and request.ending != "prompt"
            is_chosen = request.train_on != "last" or at == layout.replies[-1]
            if not (is_last or (request.train_on and is_chosen and at not in selection.muted)):
                return
            if not is_last and self.habits.rewrites_reasoning:
                advice = f"use encode_turns, which gives it a row of its own, or {advice}"
                cause = "rewritten history"
        if at == NO_MESSAGE:
            raise ChatError(f"the chat template does not write `{field}`; {advice}", cause)
        role = conversation.messages[at]["role"]
        if role not in KNOWN_ROLES:
            advice = f"use a role that it knows, such as user or assistant, or {advice}"
        what = {"reasoning": "reasoning", "tool_calls": "`tool_calls`"}.get(field, "text")
        problem = f"the chat template leaves out the {what} of this {role:.64} message; {advice}"
        raise ChatError(problem, cause).at(name_message(conversation.indices[at]))


_UNKNOWN: Any = object()
_NONE: frozenset[int] = frozenset()


def _dump_options(conversation: Conversation) -> str:
    options = conversation.options
    return dump_json(options, "the template's options") if options else ""


def _is_stale(program: Program, request: Request) -> bool:
    now = request.now or datetime.now()
    return any(now.strftime(form) != text for form, text in program.layout.clock.items())
