"""Markers for `cere flops --markers`. Outside it they do nothing.

    with cere_markers.section():
        work()
"""

import contextlib
import ctypes
import mmap
from typing import Iterator

START: int = 0xFACE
STOP: int = 0xDEAD

_CODE: bytes = bytes.fromhex(
    "53"  # push rbx
    "89 fb"  # mov ebx, edi
    "64 67 90"  # the marker
    "5b"  # pop rbx
    "c3"  # ret
)
_page = mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE, mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC)
_page.write(_CODE)
# PYFUNCTYPE keeps the interpreter's lock, so that a marker is no occasion for another thread to run.
_mark = ctypes.PYFUNCTYPE(None, ctypes.c_uint32)(ctypes.addressof(ctypes.c_char.from_buffer(_page)))


def ssc_mark(tag: int) -> None:
    """Executes the marker with this tag."""
    _mark(tag)


@contextlib.contextmanager
def section(start: int = START, stop: int = STOP) -> Iterator[None]:
    """Counts the body of a `with` statement."""
    _mark(start)
    try:
        yield
    finally:
        _mark(stop)
