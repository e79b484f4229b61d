"""`python -m hypstructure`, which is also what `torchrun -m hypstructure` starts."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
