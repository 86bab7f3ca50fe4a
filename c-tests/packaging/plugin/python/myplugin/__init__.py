# [preload]
import ctypes
from pathlib import Path

import gpulease

gpulease.load_library()  # First, so that the plugin finds it.
library = ctypes.CDLL(str(Path(__file__).with_name("libmyplugin.so")))
# [/preload]


def call(name: str) -> str:
    """Call one of the plugin's functions, and return the name of the status that it gave."""
    function = library[name]
    function.restype = ctypes.c_char_p
    return str(function().decode())
