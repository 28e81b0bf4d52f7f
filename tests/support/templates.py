"""Chat templates with the habits of real ones, and renderers that use them with a tiny model's tokenizer."""

from copy import copy
from unittest.mock import patch

from curricle_datasets.graders.base import GRADERS
from curricle_trainers.data.prompts import PromptRenderer, load_tokenizer
from curricle_trainers.settings import PromptConfig

from tests.support.tiny import CHAT

OPENING = "<turn>assistant\n{% endif %}"
OPENS = CHAT.replace(OPENING, "<turn>assistant\n<think>\n{% endif %}")
"""As DeepSeek-R1's, it opens the think block."""
SWITCHED = CHAT.replace(
    OPENING, "<turn>assistant\n{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
"""As Qwen3's, it writes an empty block when thinking is off."""
FORGETS = CHAT.replace("{{ m.content }}", "{{ m.content if loop.last else m.content.split('</think>')[-1] }}")
"""As Qwen3's, it drops the reasoning of earlier turns."""
CHANNELS = CHAT.replace("{{ m.content }}", "{{ '<channel>final\n' if m.role == 'assistant' else '' }}{{ m.content }}")
"""As gpt-oss's, it leaves the model to name a channel before its reply."""
ALTERNATES = CHAT.replace(
    "<turn>{{ m.role }}",
    "{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('roles must alternate') }}{% endif %}"
    "<turn>{{ m.role }}",
)
"""As Gemma 2's, it refuses a system turn, and two turns of one role."""
DROPS = CHAT.replace("in messages", "in messages if m.role in ('user', 'assistant')")
"""It leaves out the other roles in silence."""


def renderer_with(model, chat, grader="mathgap", corrected=True, tokenizer=None, **settings):
    tokenizer = copy(tokenizer or load_tokenizer(model, None))
    tokenizer.chat_template = chat
    with patch("curricle_trainers.data.markup.load_tokenizer", lambda *_: tokenizer):
        return PromptRenderer(model, None, PromptConfig(**settings), GRADERS[grader], corrected)
