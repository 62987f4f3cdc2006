"""Starts the rank hook, and hands over to the image's ``sitecustomize`` if there is one.

Every Python that a rank starts imports this file, so even Python 2 must be able to run it.
"""

import os
import sys

if __name__ == "sitecustomize":
    try:
        if sys.hexversion >= 0x03080000:
            __import__("sm_torch_hook.start").start.start()
    except Exception:
        pass  # The script runs all the same.
    _folder = __file__.rpartition(os.sep)[0]
    sys.path[:] = [entry for entry in sys.path if entry != _folder]
    _this_module = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, _this_module)
