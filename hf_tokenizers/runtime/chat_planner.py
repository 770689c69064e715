"""Steps 2 to 4 for one template: adapt, render once, lay out. Or none of them, for a kept shape."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, NamedTuple

from .chat_adapt import Adapter, EncodeCodes, Rules, adapt_tool
from .chat_cache import Table
from .chat_gaps import GapCompiler
from .chat_guards import Recorder, Recording
from .chat_labels import KnownEdges, Labeller
from .chat_layout import Layout, lay_out, lay_out_tagged
from .chat_losses import Loss, find_losses, refuse_losses
from .chat_messages import NO_MESSAGE, Conversation, Request, read_documents, read_tools
from .chat_packing import Packing
from .chat_probe_chats import claim_special_tokens
from .chat_profile import TemplateProfile
from .chat_rendering import Renderer, Rendering
from .chat_rows import Chat, Plan
from .chat_selection import select_edges
from .chat_shapes import Shape, describe_details, describe_options, outline_shape
from .chat_tagged_text import Origin, plain
from .chat_tagging import AdaptedTools, Tagger
from .chat_values import read_data
from .plain_text import ChatError
from .vocabulary import Vocabulary

# A shape is recorded at most this often. Its texts may take the template down several paths.
MAX_RECORDINGS = 4
_NO_TOOLS = AdaptedTools(None, [], [])
_INPUTS = {"messages", "tools", "documents", "add_generation_prompt", "next_message"}


class KeptPlan(NamedTuple):
    plan: Plan
    recording: Recording
    dates: dict[str, str]  # It holds only while these formats give these dates.


@dataclass(slots=True)
class KeptShape:
    """What is known of a shape that has come more than once."""

    plans: list[KeptPlan]
    recordings_left: int = MAX_RECORDINGS


class Planner:
    def __init__(
        self, profile: TemplateProfile, vocabulary: Vocabulary, encode_codes: EncodeCodes | None
    ) -> None:
        vocabulary.check_matching(profile.written_tokens)
        self.profile = profile
        self.options = profile.template.variables - _INPUTS
        self.gaps = GapCompiler(profile.template.spelling, vocabulary)
        self._vocabulary = vocabulary
        self._encode_codes = encode_codes
        self._special_tokens = claim_special_tokens(profile.template, profile.special_tokens)
        self._usual_rules = Rules(profile, vocabulary, frozenset(), encode_codes)
        self._cache = cache = vocabulary.cache
        self._rules: Table[frozenset[str], Rules] = cache.make_table()
        self._tools: Table[tuple[str, frozenset[str]], AdaptedTools] = cache.make_table()
        self._label_edges = KnownEdges(cache.make_table(), cache.make_table())
        self._shapes: Table[Shape, KeptShape] = cache.make_table()

    def plan(self, conversation: Conversation, request: Request) -> Chat:
        """Lay a checked conversation out. Raises `ChatError` if that cannot be done."""
        tools = _NO_TOOLS
        if conversation.tools is not None:
            tools = self._adapt_tools(conversation.tools, request.allowed_special)
        if request.direct:
            return self._render(conversation, tools, request)[0]
        shape = outline_shape(conversation, request, tools)
        kept = self._shapes.get(shape)
        if kept is None:
            # Most long chats never come again, so they must not pay for being recorded.
            if not self._cache.has_seen(shape):
                return self._render(conversation, tools, request)[0]
            if details := describe_details(conversation.messages, self.profile):
                shape += details
                kept = self._shapes.get(shape)
        if kept is None:
            kept = KeptShape([])
            self._shapes.keep(shape, kept, len(repr(shape)))
        for plan, recording, dates in kept.plans:
            texts = recording.replay(conversation.messages, tools)
            if texts is not None and (not dates or _are_current(dates, request.now)):
                return Chat(conversation, request, plan, texts, tools.are_shared)
        if kept.recordings_left > 0:
            return self._record(conversation, tools, request, shape, kept)
        return self._render(conversation, tools, request)[0]

    def _record(
        self,
        conversation: Conversation,
        tools: AdaptedTools,
        request: Request,
        shape: Shape,
        kept: KeptShape,
    ) -> Chat:
        recorder = Recorder(conversation.messages, tools)
        with recorder.watching():
            chat, dates = self._render(
                replace(conversation, messages=recorder.messages), recorder.tools, request
            )
        current = [each for each in kept.plans if _are_current(each.dates, request.now)]
        if len(current) == len(kept.plans):  # A new day is no reason to give a shape up.
            kept.recordings_left -= 1
        if recording := recorder.finish(chat.texts):
            longer = KeptShape(
                [*current, KeptPlan(chat.plan, recording, dates)], kept.recordings_left
            )
            characters = 3 * (len(chat.plan.layout.skeleton) + len(conversation.tools or ""))
            entries = 4 + len(recording.steps) + len(recording.guards)
            self._shapes.keep(shape, longer, characters, entries)
        return replace(chat, conversation=conversation, texts=list(map(plain, chat.texts)))

    def _render(
        self, conversation: Conversation, tools: AdaptedTools, request: Request
    ) -> tuple[Chat, dict[str, str]]:
        """The chat, and the dates that the template read for it."""
        adapter = Adapter(self._get_rules(request.allowed_special), request)
        messages = adapter.adapt_messages(conversation)
        variables = self._list_variables(conversation, tools, request.drop, adapter.tagger)
        renderer = Renderer(self.profile, conversation, request, messages, variables)
        layout, texts = self._lay_out(renderer, adapter.tagger.required)

        plan = Plan(self.profile, layout, Packing(layout, self.gaps))
        if self._encode_codes:
            plan.packing.note_codes()
        chat = Chat(conversation, request, plan, texts, tools.are_shared)
        if request.train_on or request.mask:
            plan.edges = select_edges(chat)
        return chat, renderer.surroundings.dates

    def _lay_out(self, renderer: Renderer, required: list[Origin]) -> tuple[Layout, list[Any]]:
        conversation, request, profile = renderer.conversation, renderer.request, self.profile
        messages = conversation.messages
        replies = [at for at, each in enumerate(messages) if each["role"] in profile.reply_roles]
        settings = _describe_settings(conversation)
        labeller = Labeller(renderer, self._label_edges, settings)

        rendering = renderer.render_chat()
        losses = find_losses(required, rendering.origins, conversation, profile)
        if replies[-1:] == [len(messages) - 1] and request.ending != "prompt":
            # Some templates write the system text into a prompt, but not into a finished chat.
            if request.as_sampled or any(loss.field == "system" for loss in losses):
                rendering = labeller.put_after_real_prompt(rendering)
                losses = find_losses(required, rendering.origins, conversation, profile)
            if request.train_on:
                self._add_stop_token(rendering, labeller, len(messages) - 1, conversation)
        if losses:
            refuse_losses(losses, conversation, replies, request, profile)

        if renderer.surroundings.marks_tags:
            return lay_out_tagged(rendering, replies), rendering.texts
        layout = lay_out(rendering, replies)
        if request.train_on or request.mask:
            omitted = _list_unwritten(losses, layout) if profile.may_omit_replies else ()
            layout.sampled = labeller.find_sampled(layout, omitted)
        return layout, rendering.texts

    def _add_stop_token(
        self, rendering: Rendering, labeller: Labeller, at: int, conversation: Conversation
    ) -> None:
        """Where the model stops at the next turn's first token, a training row must have that."""
        end = labeller.get_reply_end(at, len(conversation.messages[at].get("tool_calls", ())))
        spelling = self.profile.template.spelling
        if not (end.opens_next and end.last):
            return
        if not spelling.restore(rendering.gaps[-1]).endswith(end.last):
            rendering.gaps[-1] += spelling.claim_token(end.last)

    def _get_rules(self, allowed: frozenset[str]) -> Rules:
        if not allowed:
            return self._usual_rules
        if unknown := allowed - self._vocabulary.packed_tokens.keys():
            raise ValueError(f"allowed_special: {min(unknown)!r:.60} is no control token or marker")
        rules = self._rules.get(allowed)
        if rules is None:
            rules = Rules(self.profile, self._vocabulary, allowed, self._encode_codes)
            self._rules.keep(allowed, rules, 0, entries=20 + len(allowed))
        return rules

    def _list_variables(
        self, conversation: Conversation, tools: AdaptedTools, drop: frozenset[str], tagger: Tagger
    ) -> dict[str, Any]:
        """What the template is given besides the messages."""
        variables = {**self._special_tokens, "tools": None, "documents": None}
        if conversation.options:
            variables |= self._adapt_options(conversation.options, tagger)
        if conversation.documents is not None:
            origin = Origin(NO_MESSAGE, "documents")
            variables["documents"] = tagger.tag_value(
                read_documents(conversation.documents), origin
            )
        if conversation.tools is not None:
            variables["tools"] = tools.tools
            if "tools" not in drop:
                tagger.required += tools.origins
        return variables

    def _adapt_options(self, given: Any, tagger: Tagger) -> dict[str, Any]:
        special = self.profile.special_tokens
        if unknown := given.keys() - self.options:
            known = ", ".join(sorted(self.options - special.keys())) or "none"
            problem = f"the chat template has no option {min(unknown, key=str)!r:.60}"
            raise ChatError(f"{problem}; the options that it reads are: {known}", "unknown option")
        options = read_data(given, "the template's options")
        tokens = {name: value for name, value in options.items() if name in special}
        settings = {name: tagger.tag_setting(value) for name, value in options.items()}
        return settings | claim_special_tokens(self.profile.template, tokens)

    def _adapt_tools(self, text: str, allowed: frozenset[str]) -> AdaptedTools:
        key = (text, allowed)
        adapted = self._tools.get(key)
        if adapted is None:
            own = Tagger(self.profile.template, self._get_rules(allowed).allowed)
            tools = [own.tag_tool(adapt_tool(tool, self.profile)) for tool in read_tools(text)]
            if tools and not (self.profile.tools.takes_wrapped or self.profile.tools.takes_bare):
                own.required.append(Origin(NO_MESSAGE, "tools"))  # It writes their names at most.
            adapted = AdaptedTools(text, tools, own.required, self._cache.has_seen(key))
            if adapted.are_shared:
                self._tools.keep(key, adapted, 8 * len(text), entries=3 * len(tools))
        return adapted


def _are_current(dates: dict[str, str], now: datetime | None) -> bool:
    now = now or datetime.now()
    return list(map(now.strftime, dates)) == list(dates.values())


def _describe_settings(conversation: Conversation) -> str:
    """What a generation prompt may depend on, outside the messages."""
    tools, documents = conversation.tools, conversation.documents
    has_tools = None if tools is None else tools not in ("", "[]")
    has_documents = None if documents is None else bool(documents)
    return f"{has_tools} {has_documents} {describe_options(conversation)}"


def _list_unwritten(losses: list[Loss], layout: Layout) -> set[int]:
    """The messages whose loss was accepted, and of which nothing came out."""
    lost = {loss.message for loss in losses if loss.field != "reasoning"}
    if not lost - {NO_MESSAGE}:
        return set()
    return lost - {text.message for text in layout.list_texts()}
