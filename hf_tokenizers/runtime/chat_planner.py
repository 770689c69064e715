"""Steps 2 to 4 for one template: adapt, render once, lay out. Or none of them, for a kept shape."""

from __future__ import annotations

from dataclasses import replace

from .chat_adapt import Adapter
from .chat_adapt_tools import NO_TOOLS, adapt_tools
from .chat_cache import Table
from .chat_conversation import NO_MESSAGE, Conversation, Request
from .chat_gaps import GapCompiler
from .chat_guards import Recorder
from .chat_labels import KnownEdges, Labeller
from .chat_layout import Layout, lay_out, lay_out_by_generation_tags
from .chat_losses import Loss, find_losses, refuse_losses
from .chat_packing import Packing
from .chat_probe_chats import claim_special_tokens
from .chat_profile import TemplateProfile
from .chat_rendering import Renderer, Rendering
from .chat_rows import Chat, Plan
from .chat_rules import EncodeCodes, Rules
from .chat_selection import select_edges
from .chat_shapes import KeptPlan, KeptShape, Shapes
from .chat_tagged_text import Origin, TaggedText, plain
from .chat_tagging import AdaptedTools, Tagger
from .plain_text import ChatError
from .vocabulary import Vocabulary

_INPUTS = {"messages", "tools", "documents", "add_generation_prompt", "next_message"}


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
        cache = vocabulary.cache
        self._rules: Table[frozenset[str], Rules] = cache.make_table()
        self._tools: Table[tuple[str, frozenset[str]], AdaptedTools] = cache.make_table()
        self._known_edges = KnownEdges(cache.make_table(), cache.make_table())
        self._shapes = Shapes(profile, cache)

    def plan(self, conversation: Conversation, request: Request) -> Chat:
        """Lay a checked conversation out. Raises `ChatError` if that cannot be done."""
        tools = NO_TOOLS
        if conversation.tools is not None:
            tools = self._adapt_tools(conversation.tools, request.allowed_special)
        shape = None if request.direct else self._shapes.find(conversation, request, tools)
        if shape is None:
            return self._render(conversation, tools, request)
        for plan, recording in shape.plans:
            texts = recording.replay(conversation.messages, tools)
            if texts is not None and (not plan.dates or plan.is_current(request.now)):
                return Chat(conversation, request, plan, texts, tools.are_shared)
        if shape.may_record(request.now):
            return self._render_and_record(conversation, tools, request, shape)
        return self._render(conversation, tools, request)

    def _render_and_record(
        self, conversation: Conversation, tools: AdaptedTools, request: Request, shape: KeptShape
    ) -> Chat:
        """The same render, on texts that report each use."""
        recorder = Recorder(conversation.messages, tools)
        watched = replace(conversation, messages=recorder.messages)
        with recorder.watching():
            chat = self._render(watched, recorder.tools, request)
        recording = recorder.finish(chat.texts)
        self._shapes.keep(shape, KeptPlan(chat.plan, recording) if recording else None)
        return replace(chat, conversation=conversation, texts=list(map(plain, chat.texts)))

    def _render(self, conversation: Conversation, tools: AdaptedTools, request: Request) -> Chat:
        """Adapt, render, lay out and pack."""
        if conversation.options:
            self._check_options(conversation)
        adapter = Adapter(self._get_rules(request.allowed_special), conversation, request)
        messages = adapter.adapt_messages()
        variables = self._special_tokens | adapter.adapt_variables(tools)
        renderer = Renderer(self.profile, conversation, request, messages, variables)
        layout, texts = self._lay_out(renderer, adapter.required)

        packing = Packing(layout, self.gaps, has_codes=self._encode_codes is not None)
        plan = Plan(self.profile, layout, packing, renderer.surroundings.dates)
        chat = Chat(conversation, request, plan, texts, tools.are_shared)
        if request.train_on or request.mask:
            plan.edges = select_edges(chat)
        return chat

    def _lay_out(
        self, renderer: Renderer, required: list[Origin]
    ) -> tuple[Layout, list[TaggedText]]:
        conversation, request, profile = renderer.conversation, renderer.request, self.profile
        messages = conversation.messages
        replies = [at for at, each in enumerate(messages) if each["role"] in profile.reply_roles]
        labeller = Labeller(renderer, self._known_edges)

        rendering = renderer.render_chat()
        losses = find_losses(required, rendering.origins, conversation, profile)
        if replies[-1:] == [len(messages) - 1] and request.ending != "prompt":
            # Some templates write the system text into a prompt, but not into a finished chat.
            if request.as_sampled or any(loss.field == "system" for loss in losses):
                rendering = labeller.put_after_real_prompt(rendering)
                losses = find_losses(required, rendering.origins, conversation, profile)
            if request.train_on:
                self._add_stop_token(rendering, labeller, conversation)
        refuse_losses(losses, conversation, replies, request, profile)

        if renderer.surroundings.shows_generation_tags:
            return lay_out_by_generation_tags(rendering, replies), rendering.texts
        layout = lay_out(rendering, replies)
        if request.train_on or request.mask:
            layout.sampled = labeller.find_sampled(layout, self._list_omitted(losses, layout))
        return layout, rendering.texts

    def _add_stop_token(
        self, rendering: Rendering, labeller: Labeller, conversation: Conversation
    ) -> None:
        """Where the model stops at the next turn's first token, a training row must have that."""
        at = len(conversation.messages) - 1
        end = labeller.get_reply_end(at, len(conversation.messages[at].get("tool_calls", ())))
        if not (end.opens_next and end.last):
            return
        spelling = self.profile.template.spelling
        if not spelling.restore(rendering.gaps[-1]).endswith(end.last):
            rendering.gaps[-1] += spelling.claim_token(end.last)

    def _list_omitted(self, losses: list[Loss], layout: Layout) -> set[int]:
        """The messages whose loss was accepted, and of which nothing came out."""
        lost = {loss.message for loss in losses if loss.field != "reasoning"} - {NO_MESSAGE}
        if not (lost and self.profile.may_omit_replies):
            return set()
        return lost - {text.message for text in layout.list_texts()}

    def _check_options(self, conversation: Conversation) -> None:
        if unknown := set(conversation.options or ()) - self.options:
            known = ", ".join(sorted(self.options - self.profile.special_tokens.keys())) or "none"
            problem = f"the chat template has no option {min(unknown, key=str)!r:.60}"
            raise ChatError(f"{problem}; the options that it reads are: {known}", "unknown option")

    def _get_rules(self, allowed: frozenset[str]) -> Rules:
        if not allowed:
            return self._usual_rules
        rules = self._rules.get(allowed)
        if rules is None:
            rules = Rules(self.profile, self._vocabulary, allowed, self._encode_codes)
            self._rules.keep(allowed, rules, 0, entries=20 + len(allowed))
        return rules

    def _adapt_tools(self, text: str, allowed: frozenset[str]) -> AdaptedTools:
        """Tools that have come before are kept, along with their JSON."""
        key = (text, allowed)
        tools = self._tools.get(key)
        if tools is None:
            tagger = Tagger(self.profile.template, self._get_rules(allowed).allowed)
            are_shared = self._vocabulary.cache.has_seen(key)
            tools = adapt_tools(text, self.profile.tools, tagger, are_shared)
            if are_shared:
                self._tools.keep(key, tools, 8 * len(text), entries=3 * len(tools.tools))
        return tools
