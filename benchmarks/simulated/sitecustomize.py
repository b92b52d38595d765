"""Python imports this at start from PYTHONPATH, so that each of Ray's processes gets the waiting worker."""

import sys
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path


class _Finder:
    @staticmethod
    def find_spec(name: str, *_: object) -> ModuleSpec | None:
        if name == "earful.engine.worker":
            return spec_from_file_location(name, Path(__file__).with_name("waiting_worker.py"))
        return None


sys.meta_path.insert(0, _Finder)
