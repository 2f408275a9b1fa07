"""The structs and constants of <memplan/c_api.h>.

The build generates them from that header, and puts them beside the library that they describe.
"""

import runpy
from typing import Any

from ._executable import library_path


def __getattr__(name: str) -> Any:
    """They are read on first use, so that planning needs nothing but the executable."""
    if not name.startswith("_") and "Sized" not in globals():
        generated = runpy.run_path(str(library_path("memplan_structs.py")))
        # Of two threads that get here, both must end with the same classes.
        generated = globals().setdefault("_generated", generated)
        globals().update({key: value for key, value in generated.items() if key[0].isupper()})
    try:
        return globals()[name]
    except KeyError:
        raise AttributeError(name) from None
