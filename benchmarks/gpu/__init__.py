"""The checks of `make test-gpu`. Each part is a module with `check(bench)`, which yields its rows of figures."""
