import sys
from pathlib import Path

from bench.cli import main

if __name__ == "__main__":
    # `python -m` puts the current folder first, where a user's attacks.py would hide ours.
    if Path(sys.path[0]).resolve() == Path.cwd() != Path(__file__).resolve().parent.parent:
        sys.path.append(sys.path.pop(0))
    main()
