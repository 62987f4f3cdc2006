"""Reads the stacks of other Python processes from their memory, and so needs nothing of them.

That works on a process that is stopped or holds its GIL, and cannot disturb one that is well. This program
runs under the same interpreter as they do, and learns from its own memory where things lie.
"""

from __future__ import annotations

import contextlib
import ctypes
import dis
import json
import os
import sys
from pathlib import Path
from types import CodeType
from typing import Any, Iterator, List, NamedTuple, Tuple

# File, line and function, from the innermost.
Stack = List[Tuple[str, int, str]]

_WORD = 8
_MOST_FRAMES = 1000
_MOST_THREADS = 200
_LONGEST_BYTES = 16 * 1024 * 1024
_UNREADABLE = (OSError, ValueError, OverflowError, LookupError)
_HAS_FRAME_OBJECTS = sys.version_info < (3, 11)
_LINE_TABLE = "co_lnotab" if sys.version_info < (3, 10) else "co_linetable"


class _FrameLayout(NamedTuple):
    previous: int
    code: int
    instruction: int
    # Where the frame is, if the thread's state points not at it but at a struct that does.
    through: int | None


# By the first release that has it.
_FRAME_LAYOUTS = {
    (3, 8): _FrameLayout(24, 32, 104, None),
    (3, 10): _FrameLayout(24, 32, 96, None),
    (3, 11): _FrameLayout(48, 32, 56, 8),
    (3, 12): _FrameLayout(8, 0, 56, 0),
    (3, 13): _FrameLayout(8, 0, 56, None),
}
_FRAME = _FRAME_LAYOUTS[max(release for release in _FRAME_LAYOUTS if release <= sys.version_info[:2])]


class _Memory:
    def __init__(self, descriptor: int, shift: int = 0) -> None:
        self._descriptor = descriptor
        # How much higher the interpreter is loaded than in this process.
        self.shift = shift

    def read(self, address: int, length: int) -> bytes:
        if not 0 <= length <= _LONGEST_BYTES:
            raise ValueError(length)
        return os.pread(self._descriptor, length, address)

    def number(self, address: int, length: int = _WORD) -> int:
        return int.from_bytes(self.read(address, length), sys.byteorder)

    def offset_of(self, value: int, address: int, length: int = _WORD) -> int:
        return next(at for at in range(0, 64 * 1024, length) if self.number(address + at, length) == value)

    def text(self, address: int) -> str:
        length, state = self.number(address + 2 * _WORD), self.number(address + 4 * _WORD, 1)
        width, is_ascii = state >> 2 & 7, state & 64
        header = sys.getsizeof("ab") - 3 if is_ascii else sys.getsizeof(chr(233) * 2) - 3
        encoding = {1: "latin-1", 2: "utf-16", 4: "utf-32"}[width]
        return self.read(address + header, length * width).decode(encoding, "replace")

    def data(self, address: int) -> bytes:
        return self.read(address + 4 * _WORD, self.number(address + 2 * _WORD))


class _StackReader:
    """Raises `StopIteration` in an interpreter whose own stack it cannot read."""

    def __init__(self) -> None:
        own, api = _Memory(os.open("/proc/self/mem", os.O_RDONLY)), ctypes.pythonapi
        api.PyThreadState_Get.restype = api.PyInterpreterState_Head.restype = ctypes.c_void_p
        thread, interpreter = api.PyThreadState_Get(), api.PyInterpreterState_Head()
        runtime = ctypes.addressof(ctypes.c_char.in_dll(api, "_PyRuntime"))
        self._interpreter_at = runtime + own.offset_of(interpreter, runtime)
        self._threads_at = own.offset_of(thread, interpreter)
        self._sample: Any = main.__code__.replace(co_firstlineno=0x1234567)
        self._first_line_at = own.offset_of(self._sample.co_firstlineno, id(self._sample), 4)
        self._file_at, self._name_at, self._table_at = (
            own.offset_of(id(getattr(self._sample, name)), id(self._sample))
            for name in ("co_filename", "co_name", _LINE_TABLE)
        )
        self._frame_at = next(at for at in range(0, 32 * _WORD, _WORD) if self._finds_itself(own, thread, at))
        self._file = next(path for start, end, path in _mappings("self") if start <= id(type) < end)

    def stacks(self, pid: int, descriptor: int) -> list[Stack]:
        """The main thread's comes first."""
        theirs, ours = (
            min(start for start, _, path in _mappings(process) if path == self._file)
            for process in (str(pid), "self")
        )
        memory = _Memory(descriptor, theirs - ours)
        thread = memory.number(memory.number(self._interpreter_at + memory.shift) + self._threads_at)
        found: list[Stack] = []
        while thread and len(found) < _MOST_THREADS:
            found.append([])
            with contextlib.suppress(*_UNREADABLE):  # A thread that runs may have moved on.
                for place in self._places(memory, thread + self._frame_at):
                    found[-1].append(place)
            thread = memory.number(thread + _WORD)
        return found[::-1]

    def _finds_itself(self, own: _Memory, thread: int, offset: int) -> bool:
        caller = sys._getframe(1)
        with contextlib.suppress(*_UNREADABLE):
            place = caller.f_code.co_filename, caller.f_lineno, caller.f_code.co_name
            return any(each == place for each in self._places(own, thread + offset))
        return False

    def _places(self, memory: _Memory, pointer: int) -> Iterator[tuple[str, int, str]]:
        frame = memory.number(pointer)
        if _FRAME.through is not None:
            frame = memory.number(frame + _FRAME.through)
        for _ in range(_MOST_FRAMES):
            if not frame:
                return
            code = memory.number(frame + _FRAME.code) & ~3  # The lowest bits are a tag.
            if code and memory.number(code + _WORD) == id(CodeType) + memory.shift:
                file, name = (memory.text(memory.number(code + at)) for at in (self._file_at, self._name_at))
                if file != "<shim>":
                    yield file, self._line(memory, frame, code), name
            frame = memory.number(frame + _FRAME.previous)

    def _line(self, memory: _Memory, frame: int, code: int) -> int:
        if _HAS_FRAME_OBJECTS:
            offset = memory.number(frame + _FRAME.instruction, 4) * (1 if _LINE_TABLE == "co_lnotab" else 2)
        else:
            offset = memory.number(frame + _FRAME.instruction) - code - CodeType.__basicsize__
        line = memory.number(code + self._first_line_at, 4)
        if not 0 <= offset <= _LONGEST_BYTES:  # The call has not begun.
            return line
        changes = {"co_firstlineno": line, _LINE_TABLE: memory.data(memory.number(code + self._table_at))}
        if _HAS_FRAME_OBJECTS:
            changes["co_code"] = bytes(offset + 2)
        # The interpreter decodes the table for us, whatever its form in this release.
        starts = dis.findlinestarts(self._sample.replace(**changes))
        return [line, *(number for start, number in starts if start <= offset and number)][-1]


def _mappings(process: str) -> Iterator[tuple[int, int, str]]:
    for row in os.fsdecode(Path("/proc", process, "maps").read_bytes()).splitlines():
        span, *_, path = row.split(maxsplit=5)
        start, _, end = span.partition("-")
        yield int(start, 16), int(end, 16), path


def main(arguments: list[str]) -> None:
    """Each argument is `pid:descriptor`, the latter of its open memory. Prints the stacks by pid."""
    reader, found = _StackReader(), {}
    for argument in arguments:
        pid, descriptor = map(int, argument.split(":"))
        with contextlib.suppress(*_UNREADABLE):
            found[pid] = reader.stacks(pid, descriptor)
    print(json.dumps(found))
