"""Reads what a row puts to the model, and any reply that it teaches word for word."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from curricle_datasets.files.choices import lettered, lists
from curricle_datasets.files.columns import FIRST_ANSWERS, INPUT_NAMES, SYSTEM_NAMES, Finder
from curricle_datasets.files.messages import Message, holds_messages, read_history, read_messages
from curricle_datasets.files.rows import Row
from curricle_datasets.problem import Problem

TOTALS = ("total", "totals", "grand total", "sum")
"""What a spreadsheet's last row may hold in place of a problem."""

_MARKUP = re.compile(r"<\|(im_start|start_header_id|user)\|>|<start_of_turn>|\[INST\]|<\uff5cUser\uff5c>")
_BEGINS_WITH_MARKUP = re.compile(rf"\s*(<[^<>\s]+>\s*)?({_MARKUP.pattern}|<\|system\|>)")
_SPEAKER = re.compile(r"assistant *[:|>\n\uff5c]", re.IGNORECASE)


@dataclass(frozen=True)
class Prompts:
    """Which columns make up a file's prompts."""

    problem: str
    chat: str | None
    """The column of chat messages, which may be `problem` itself."""
    completion: str | None
    system: str | None
    input: str | None
    """The column whose text follows the problem's."""
    history: str | None
    """The column of earlier questions and replies, which SFT teaches too."""
    replies: bool
    """Whether a chat's last assistant turn is a reply to teach. Otherwise it opens the model's turn."""
    has_image: bool
    first_release: bool

    @classmethod
    def find(
        cls, finder: Finder, keys: Mapping[str, str], shown: Collection[str], has_grader: bool, first_release: bool
    ) -> Self:
        """Returns how a file's prompts are read. `shown` are the columns that the user's template places itself."""
        problem, completion = keys["problem"], keys.get("completion")
        chat = next((key for key in (problem, "prompt") if finder.chats(key)), None)
        if first_release and chat and not any(isinstance(row.get(chat), list) for row in finder.sample):
            chat = None
        own_turns = completion or (chat and (chat != "prompt" or keys.get("answer") not in FIRST_ANSWERS))
        systems = finder.flat(SYSTEM_NAMES) if own_turns and not first_release else []
        inputs = finder.flat(INPUT_NAMES) if problem == "instruction" and "problem" not in finder.named else []
        pasts = finder.free(["history"]) if completion and not chat else []
        system, further, history = (
            next((key for key in [*finder.filled(found), *found] if key not in shown), None)
            for found in (systems, inputs, pasts)
        )
        prompts = cls(problem, chat, completion, system, further, history, False, "image" in keys, first_release)
        if not chat or completion or (chat == "prompt" and (has_grader or "answer" in keys)):
            return prompts
        ends = (turns[-1] for row in finder.sample if (turns := prompts._chat(row)))
        return replace(prompts, replies=any(end.role == "assistant" and not _is_open(end.content) for end in ends))

    @property
    def teaches(self) -> bool:
        """Whether the rows have replies for SFT."""
        return self.replies or bool(self.completion)

    @property
    def note(self) -> str | None:
        """What the plan says about how the prompts are put."""
        if self.replies:
            return "SFT teaches every assistant turn. RL and evaluation ask for the last one"
        return "the messages are the prompt, in place of the grader's template" if self.chat else None

    def read(self, row: Row, options: Sequence[str] = (), *, graded: bool = True, templated: bool = False) -> Problem:
        """Returns a row's problem without its answer, trace, level and image.

        Args:
            options: What a multiple-choice question offers.
            graded: Whether there is a grader. Without one, the turns after a chat's last reply have no use.
            templated: Whether a plain prompt goes into the grader's template even though it has a completion.
        """
        if str(row.get(self.problem)).lower().rstrip(":") in TOTALS:
            raise row.error("this is a row of totals, not a problem; remove it")
        turns = self._chat(row)
        text = None if turns and self.chat == self.problem else _asking(self._text(row), options)
        system = row.optional(self.system) if self.system else None
        history = read_history(row, self.history) if self.history else []
        if text is not None and history:
            turns, text = [*history, Message("user", text)], None
        elif text is not None and not turns:
            if self._is_marked_up(text, whole=False):  # its last line break is part of the markup
                text = str(row[self.problem])
            elif not system and (templated or not self.completion):
                return self._completed(row, Problem(text, ""), [])
            turns = [Message("user", text)]
        if system and turns[0].role != "system":
            turns.insert(0, Message("system", system))
        problem, turns = self._ended(row, turns, graded)
        if options and (users := [place for place, turn in enumerate(turns) if turn.role == "user"]):
            turns[users[-1]] = turns[users[-1]]._replace(content=_asking(turns[users[-1]].content, options))
        if text is None:
            text = "\n\n".join(turn.content for turn in turns)
        rendered = len(turns) == 1 and self._is_marked_up(turns[0].content, whole=self.chat == "prompt")
        messages = tuple((turn.role, turn.content) for turn in turns)
        problem = replace(problem, problem=text, messages=messages, rendered=rendered)
        return self._completed(row, replace(problem, conversation=True) if history else problem, turns)

    def _chat(self, row: Row) -> list[Message]:
        if not self.chat or (self.chat == "prompt" and not holds_messages(row.get(self.chat))):
            return []
        turns = read_messages(row, self.chat, has_image=self.has_image, any_role=self.chat == "prompt")
        if self.first_release and self.chat == "prompt":
            pairs = zip(row[self.chat], turns, strict=True)
            return [turn._replace(role=own.get("role") or turn.role) for own, turn in pairs]
        return turns

    def _text(self, row: Row) -> str:
        further = row.optional(self.input) if self.input else None
        return f"{row.text(self.problem)}\n\n{further}" if further else row.text(self.problem)

    def _is_marked_up(self, text: str, whole: bool) -> bool:
        """Markup counts anywhere in verl's `prompt`. Elsewhere it must come first, since a chat may be about it."""
        opens_thinking = text.rstrip().endswith("<think>")
        if self.first_release:
            return whole and (opens_thinking or bool(_MARKUP.search(text)))
        if whole and (_MARKUP.search(text) or (opens_thinking and _SPEAKER.search(text))):
            return True
        return bool(_BEGINS_WITH_MARKUP.match(text))

    def _ended(self, row: Row, turns: list[Message], graded: bool) -> tuple[Problem, list[Message]]:
        """Returns a problem that holds the last assistant turn, as a reply or an opening, and the turns before it."""
        problem = Problem("", "")
        if self.replies and not graded:
            while turns and not (turns[-1].role == "assistant" and turns[-1].content.strip() and turns[-1].taught):
                turns = turns[:-1]
            if not turns:
                raise row.error(f"{self.chat!r} has no reply of the assistant to teach; remove the row")
        if turns[-1].role == "assistant" and not (self.first_release and self.chat == "prompt"):
            *turns, last = turns
            if self.replies and not last.taught:
                raise row.error(f"{self.chat!r} gives its last reply weight 0; remove that turn")
            if self.replies:
                problem = replace(problem, completion=last.content, conversation=self._teaches_all(row, turns))
            elif last.content.strip():
                problem = replace(problem, prefill=last.content)
        if (
            not any(turn.content.strip() for turn in turns)
            and not (self.has_image and turns)
            and not self.first_release
        ):
            raise row.error(f"{self.chat!r} has no text for the assistant to reply to; remove the row")
        return problem, turns

    def _teaches_all(self, row: Row, earlier: list[Message]) -> bool:
        marks = {turn.taught for turn in earlier if turn.role == "assistant"}
        if len(marks) > 1:
            raise row.error(
                f"{self.chat!r} gives weight 0 to only some of its earlier replies. SFT teaches all of them, or only "
                "the last reply, so make a row of each reply that is to be taught"
            )
        return marks == {True}

    def _completed(self, row: Row, problem: Problem, turns: list[Message]) -> Problem:
        if not self.completion:
            return problem
        if not holds_messages(cell := row.get(self.completion)):
            text = row.text(self.completion)
            # Code may begin with an indent.
            return replace(problem, completion=cell.replace("\r\n", "\n") if isinstance(cell, str) else text)
        *earlier, last = read_messages(row, self.completion)
        if earlier[: len(turns)] == turns:  # preference data repeats the prompt in its replies
            earlier = earlier[len(turns) :]
        if earlier or last.role != "assistant" or not last.content.strip():
            raise row.error(f"{self.completion!r} must hold one reply of the assistant. Put a whole chat in 'messages'")
        return replace(problem, completion=last.content)


def _is_open(turn: str) -> bool:
    return not turn.strip() or turn.count("<think>") > turn.count("</think>")


def _asking(question: str, options: Sequence[str]) -> str:
    return question if not options or lists(question, options) else lettered(question, options)
