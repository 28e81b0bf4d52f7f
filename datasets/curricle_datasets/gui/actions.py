"""The actions that each set allows, and how a problem offers them."""

from collections.abc import Sequence

POINTING = ("click", "long_press", "moveto", "doubleclick", "rightclick")
"""The actions whose argument is a point."""
WRITING = ("type", "select", "open_app")
"""The actions whose argument is a text."""
DIRECTIONS = ("up", "down", "left", "right")
NO_POINT = (-100, -100)
"""What GUI-R1's format holds for an action without a point."""
NO_TEXT = "no input text"

# The actions that each data set offers.
CLICK = ("click",)
TRAINING = ("complete", "close/delete", "press_home", "click", "press_back", "type", "select", "scroll", "enter")
ANDROID = ("wait", "long_press", "click", "press_back", "type", "open_app", "scroll")
GUIACT = ("click", "scroll", "complete")
OMNIACT = (
    *("click", "rightclick", "doubleclick", "moveto", "scroll"),
    *("hotkey", "press_tab", "press_enter", "press_down", "press_space"),
)

TEMPLATE = (
    "You operate a device, and the image is its screen.\n\n{problem}\n\n"
    "Reason first, then give the next action. Reply as <think>reasoning</think><answer>action</answer>."
)


def spell(action: str, point: Sequence[int] = NO_POINT, text: str = NO_TEXT) -> str:
    """Returns an action as a model should write it between the answer's tags."""
    return repr([{"action": action, "point": list(point), "input_text": text}])


def pose(instruction: str, history: str, actions: Sequence[str]) -> str:
    """Returns a problem's text: what to do, and an example of each kind of action that is allowed."""
    kinds = [
        ("at a point", POINTING, (150, 80), NO_TEXT),
        ("with a text", WRITING, NO_POINT, "train times"),
        (f"with one of {', '.join(DIRECTIONS)}", ("scroll",), NO_POINT, "down"),
        ("with no argument", set(actions) - {*POINTING, *WRITING, "scroll"}, NO_POINT, NO_TEXT),
    ]
    lines = [f"Task: {instruction}", f"Done so far: {history}", "Allowed actions:"]
    for usage, members, point, text in kinds:
        if allowed := [action for action in actions if action in members]:
            lines.append(f"- {', '.join(allowed)}, {usage}: {spell(allowed[0], point, text)}")
    return "\n".join(lines)
