"""One module per command, each with a docstring, `add_arguments(parser)` and `run(args)`.

Heavy imports stay inside `run`, so that `--help` is quick and `tree` works without the `train` extra.
"""
