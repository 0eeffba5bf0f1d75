"""Keeps threads that call `stat` from contending for the reference count of `os.stat_result`."""

import contextlib
import os
import sys
import sysconfig
import threading


def make_stat_result_immortal() -> None:
    """Free-threaded 3.14 counts each result on its class, in memory that all cores write.

    It has only a private call to stop that, which is not safe while another thread may be using the class.
    """
    is_known = sys.version_info[:2] == (3, 14) and sysconfig.get_config_var("Py_GIL_DISABLED")
    if is_known and threading.active_count() == 1:
        # Not every build has ctypes, or exports the call.
        with contextlib.suppress(ImportError, AttributeError):
            import ctypes

            ctypes.pythonapi["_Py_SetImmortal"](ctypes.py_object(os.stat_result))
