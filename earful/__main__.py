import sys
from pathlib import Path

# `python -m` puts the working folder first, where a user's own app.py would hide Earful's.
if Path(sys.path[0]) == Path.cwd() != Path(__file__).parents[1]:
    del sys.path[0]

from earful.cli.main import run

run(prog_name="earful")
