"""Settings that say which column of a user's data holds what."""

from curricle_datasets.core.section import Section, Text


class Columns(Section):
    """The names of the columns in a user's file. For one that is unset, the usual names are looked for."""

    problem: Text | None = None
    """The column with the problem's text."""
    answer: Text | None = None
    """The column with the gold answer."""
    trace: Text | None = None
    """The column with the worked solution that SFT teaches."""
    difficulty: Text | None = None
    """The column with the level, a whole number. Curricula and tables group problems by it."""
    rating: Text | None = None
    """The column with a difficulty score from 0 to 100, which AdaRFT reads."""
    image: Text | None = None
    """The column with the image or its path. `none` ignores the file's images."""
