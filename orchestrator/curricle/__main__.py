"""`python -m curricle`, which is the `curricle` command."""

from curricle.cli import main

main()
