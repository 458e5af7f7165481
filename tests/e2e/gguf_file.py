"""Reading a GGUF file, from the specification."""

import struct
from math import prod
from typing import NamedTuple

import numpy as np

FORMATS = {0: "B", 4: "I", 5: "i", 6: "f", 7: "?", 10: "Q"}
STRING, ARRAY, UINT32, UINT64 = 8, 9, 4, 10
# A name, and the values and bytes in a block.
TYPES = {0: ("float32", 1, 4), 1: ("float16", 1, 2), 30: ("bfloat16", 1, 2)}
TYPES |= {8: ("q8_0", 32, 34), 2: ("q4_0", 32, 18)}


class Tensor(NamedTuple):
    type: str
    shape: tuple[int, ...]  # as NumPy has it
    data: bytes

    def values(self):
        if self.type == "bfloat16":
            flat = (np.frombuffer(self.data, "<u2").astype("<u4") << 16).view("<f4")
        elif self.type in ("q8_0", "q4_0"):
            blocks = np.frombuffer(self.data, np.uint8).reshape(prod(self.shape) // 32, -1)
            scales, codes = blocks[:, :2].copy().view("<f2"), blocks[:, 2:].view(np.int8)
            if self.type == "q4_0":
                codes = np.hstack([codes & 15, codes >> 4 & 15]) - 8
            flat = scales.astype(np.float32) * codes
        else:
            flat = np.frombuffer(self.data, self.type).astype(np.float32)
        return flat.reshape(self.shape)


def read_value(file, kind):
    if kind == STRING:
        return file.read(read_value(file, UINT64)).decode(errors="surrogateescape")
    if kind == ARRAY:
        kind, count = read_value(file, UINT32), read_value(file, UINT64)
        return [read_value(file, kind) for _ in range(count)]
    return struct.unpack("<" + FORMATS[kind], file.read(struct.calcsize(FORMATS[kind])))[0]


def read_gguf(path):
    """The metadata and the tensors, each by name."""
    with path.open("rb") as file:
        magic, version, tensor_count, key_count = struct.unpack("<4sIQQ", file.read(24))
        assert (magic, version) == (b"GGUF", 3)
        metadata, directory, tensors = {}, [], {}
        for _ in range(key_count):
            key = read_value(file, STRING)
            metadata[key] = read_value(file, read_value(file, UINT32))
        for _ in range(tensor_count):
            name = read_value(file, STRING)
            shape = [read_value(file, UINT64) for _ in range(read_value(file, UINT32))][::-1]
            directory.append((name, shape, read_value(file, UINT32), read_value(file, UINT64)))
        file.read(-file.tell() % 32)
        start = file.tell()
        for name, shape, kind, offset in directory:
            dtype, block, size = TYPES[kind]
            assert file.tell() == start + offset and shape[-1] % block == 0
            tensors[name] = Tensor(dtype, tuple(shape), file.read(prod(shape) // block * size))
            file.read(-file.tell() % 32)
        assert (len(metadata), len(tensors), file.read()) == (key_count, tensor_count, b"")
    return metadata, tensors
