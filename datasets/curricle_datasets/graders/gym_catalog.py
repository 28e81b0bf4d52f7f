"""The tasks of the library reasoning-gym that Curricle accepts, and how an answer to each is checked.

A task is listed only after its scorer was read and `benchmarks/reasoning_gym_tasks.py` passed on each of its levels.
That holds for one release of the library, so no other is used.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module, metadata
from types import ModuleType
from typing import Literal

from curricle_datasets.core.errors import InputError, sentences, suggest

RELEASE = "0.1.25"


@dataclass(frozen=True)
class GymTask:
    """What Curricle uses of one task of the library."""

    levels: Sequence[int]
    """The levels of its curriculum that are valid, differ from those before, and generate in reasonable time."""
    check: Literal["text", "any_case", "library"] = "text"
    """How an answer is checked: against the gold's text, the same in any case, or by the library's scorer."""
    metadata: tuple[str, ...] = ()
    """The keys of an entry's metadata that the library's scorer reads."""


ACCEPTED = {
    "ab": GymTask(range(4)),
    "aiw": GymTask(range(9)),
    "arc_1d": GymTask(range(2)),
    "base_conversion": GymTask(range(4)),
    "basic_arithmetic": GymTask(range(5)),
    "bf": GymTask(range(2)),
    "binary_alternation": GymTask(range(3)),
    "bitwise_arithmetic": GymTask(range(10), "any_case"),
    "caesar_cipher": GymTask(range(2)),
    "calendar_arithmetic": GymTask(range(4), "any_case"),
    "chain_sum": GymTask(range(11), "library"),
    "circuit_logic": GymTask(range(4)),
    "color_cube_rotation": GymTask(range(4), "any_case"),
    "count_bits": GymTask(range(4)),
    "count_primes": GymTask(range(4)),
    "course_schedule": GymTask(range(4)),
    "cryptarithm": GymTask(range(3), "library", ("words_letters", "result_letters", "allow_leading_zero")),
    "decimal_chain_sum": GymTask(range(4), "library"),
    "dice": GymTask(range(4)),
    "emoji_mystery": GymTask(range(5)),
    "family_relationships": GymTask(range(9), "any_case"),
    "gcd": GymTask(range(4)),
    "graph_color": GymTask(range(3), "library", ("puzzle",)),
    "group_anagrams": GymTask(range(3), "library", ("solution",)),
    "kakurasu": GymTask(range(3), "library", ("row_sums", "col_sums", "n_rows", "n_cols")),
    "knights_knaves": GymTask(range(4), "library"),
    "largest_island": GymTask(range(4)),
    "lcm": GymTask(range(4)),
    "leg_counting": GymTask(range(36)),
    "letter_counting": GymTask(range(7)),
    "letter_jumble": GymTask(range(2), "any_case"),
    "mahjong_puzzle": GymTask(range(4)),
    "manipulate_matrix": GymTask(range(5)),
    "maze": GymTask(range(2)),
    "mini_sudoku": GymTask(range(4)),
    "modulo_grid": GymTask((0, 2, 3, 4, 5)),
    "needle_haystack": GymTask(range(3), "any_case"),
    "number_filtering": GymTask(range(4)),
    "number_sorting": GymTask(range(7)),
    "palindrome_generation": GymTask(range(3), "library", ("letters",)),
    "palindrome_partitioning": GymTask(range(3), "library", ("solution",)),
    "path_star": GymTask(range(4)),
    "power_function": GymTask(range(5), "library"),
    "prime_factorization": GymTask(range(3), "library"),
    "products": GymTask(range(11), "library"),
    "rectangle_count": GymTask(range(5)),
    "rotate_matrix": GymTask(range(4)),
    "rotten_oranges": GymTask(range(4)),
    "sentence_reordering": GymTask(range(3), "any_case"),
    "shortest_path": GymTask(range(4), "library", ("matrix",)),
    "simple_equations": GymTask(range(4)),
    "simple_geometry": GymTask(range(3)),
    "spell_backward": GymTask(range(4), "any_case"),
    "string_manipulation": GymTask(range(4)),
    "string_splitting": GymTask(range(3)),
    "string_synthesis": GymTask(range(3)),
    "syllogism": GymTask(range(4)),
    "tsumego": GymTask(range(4), "any_case"),
    "word_sequence_reversal": GymTask(range(3)),
    "word_sorting": GymTask(range(4), "library", ("sorted_words",)),
    "zebra_puzzles": GymTask(range(2), "any_case"),
}

REFUSED = {
    "its scorer executes the model's text as Python": (
        "binary_matrix countdown intermediate_integration n_queens polynomial_multiplication puzzle24 "
        "simple_integration spiral_matrix string_insertion"
    ),
    "its problems differ between processes or days": (
        "isomorphic_strings knight_swap list_functions ransom_note time_intervals word_ladder"
    ),
    "it has no curriculum, and so no levels": "acre composite gsm_symbolic",
    "its levels all make the same problems": "self_reference",
    "its scorer gives full credit to some wrong answers": (
        "coin_flip figlet_font fraction_simplification game_of_life game_of_life_halting number_format "
        "polynomial_equations pool_matrix quantum_lock"
    ),
}
"""The names of tasks by the reason to refuse them. This only explains: a task is refused unless it is in ACCEPTED."""


def gym_task(name: str) -> GymTask:
    """Returns an accepted task. Raises InputError, with the reason, for any other name."""
    if name in ACCEPTED:
        return ACCEPTED[name]
    accepted = f"Accepted: {', '.join(ACCEPTED)}"
    for reason, names in REFUSED.items():
        if name in names.split():
            remedy = "Use Curricle's own, with dataset.name: countdown." if name == "countdown" else accepted
            raise InputError(f"reasoning-gym's task {name} is refused: {reason}. {remedy}")
    raise InputError(
        f"{name!r:.80} is not among the tasks of reasoning-gym that are checked to be safe and repeatable. "
        f"{sentences(suggest(name, ACCEPTED), accepted)}"
    )


@cache
def library() -> ModuleType:
    """Returns the module `reasoning_gym`, imported on first use. Raises InputError unless RELEASE is installed."""
    try:
        # The module's own `__version__` is out of date.
        installed = metadata.version("reasoning-gym")
    except metadata.PackageNotFoundError:
        installed = None
    if installed != RELEASE:
        found = f"{installed} is installed" if installed else "it is not installed"
        raise InputError(
            f"reasoning_gym needs the library reasoning-gym {RELEASE}, and {found}. Install Curricle's extra "
            f"`reasoning-gym` on every node, or run: pip install reasoning-gym=={RELEASE}"
        )
    return import_module("reasoning_gym")
