"""Linking a routine on x86-64 Linux. That takes so little that importing LLVM for it would be most of a warm start."""

import ctypes
import mmap
import struct
from typing import NamedTuple

_SYMBOL_TABLE, _RELOCATIONS, _CONTENTS = 2, 4, 1
_WRITABLE, _LOADED = 1, 2
_PC32, _PLT32 = 2, 4
_JUMP = b"\xff\x25\0\0\0\0"
"""To the address in the next eight bytes."""

_process = ctypes.CDLL(None)
_process.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


def load(code: bytes, symbol: str) -> tuple[mmap.mmap, int] | None:
    """Executable pages, and the symbol's address in them. None if the object file needs more of a linker."""
    if not (linked := _image(code, symbol.encode())):
        return None
    image, entry = linked
    pages = mmap.mmap(-1, len(image), mmap.MAP_PRIVATE)
    pages[:] = image
    address = ctypes.addressof(ctypes.c_char.from_buffer(pages))
    if _process.mprotect(address, len(image), mmap.PROT_READ | mmap.PROT_EXEC):
        raise OSError("the system allows no executable memory")
    return pages, address + entry


def _image(code: bytes, wanted: bytes) -> tuple[bytearray, int] | None:
    """Code that runs at any page's address, and where the symbol is in it."""
    table, count = struct.unpack_from("<40xQ12xH", code)
    sections = list(map(_Section._make, struct.iter_unpack("<IIQQQQIIQQ", code[table : table + 64 * count])))

    def contents(section: _Section) -> bytes:
        return code[section.offset : section.offset + section.size]

    image, starts = bytearray(), {}
    for index, section in enumerate(sections):
        if section.kind == _CONTENTS and section.flags & (_LOADED | _WRITABLE) == _LOADED:
            image += bytes(-len(image) % (section.alignment or 1))
            starts[index] = len(image)
            image += contents(section)
    (symbols,) = (section for section in sections if section.kind == _SYMBOL_TABLE)
    names, places, entry = contents(sections[symbols.link]), list[int | None](), None
    for name_start, home, value in struct.iter_unpack("<I2xHQ8x", contents(symbols)):
        name = names[name_start : names.index(0, name_start)]
        places.append(starts[home] + value if home in starts else None)
        if name == wanted:
            entry = places[-1]
        elif name and not home and (function := getattr(_process, name.decode(), None)):
            places[-1] = len(image)
            image += _JUMP + struct.pack("<Q", ctypes.cast(function, ctypes.c_void_p).value)
    for section in sections:
        if section.kind == _RELOCATIONS and section.info in starts:
            for offset, kind, index, addend in struct.iter_unpack("<QIIq", contents(section)):
                if kind not in (_PC32, _PLT32) or (target := places[index]) is None:
                    return None
                position = starts[section.info] + offset
                struct.pack_into("<i", image, position, target + addend - position)
    return None if entry is None else (image, entry)
