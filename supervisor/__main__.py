"""`python -m supervisor`."""

import os
import sys

if __name__ == "__main__":
    # -m puts the current folder first, where a user's signal.py would stand in for the standard one.
    if not sys.flags.safe_path and os.path.isdir(sys.path[0]) and os.path.samefile(sys.path[0], "."):
        del sys.path[0]

    from supervisor._cli.main import main

    main()
