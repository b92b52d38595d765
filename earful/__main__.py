import sys
from pathlib import Path

# `python -m` puts the working folder first, where a user's own app.py would hide Earful's.
sys.path[0] = str(Path(__file__).parents[1])

from earful.cli.main import run  # noqa: E402

run(prog_name="earful")
