"""Bob Jenkins's lookup3 hash, which Linux uses wherever it hashes a packet."""

import struct

_WORD = 0xFFFFFFFF
_MIX_ROTATIONS = (4, 6, 8, 16, 19, 4)
_FINAL_ROTATIONS = (14, 11, 25, 16, 4, 14, 24)


def jenkins_hash(data: bytes, seed: int) -> int:
    state = [(0xDEADBEEF + len(data) + seed) & _WORD] * 3
    for start in range(0, len(data), 12):
        if start:
            _mix(state)
        words = struct.unpack("<3I", data[start : start + 12].ljust(12, b"\0"))
        state = [(held + word) & _WORD for held, word in zip(state, words, strict=True)]
    if data:
        _finish(state)
    return state[2]


def _mix(state: list[int]) -> None:
    for turn, bits in enumerate(_MIX_ROTATIONS):
        a, b, c = turn % 3, (turn + 1) % 3, (turn + 2) % 3
        state[a] = ((state[a] - state[c]) & _WORD) ^ _rotated(state[c], bits)
        state[c] = (state[c] + state[b]) & _WORD


def _finish(state: list[int]) -> None:
    for turn, bits in enumerate(_FINAL_ROTATIONS):
        target, other = (turn + 2) % 3, (turn + 1) % 3
        state[target] = ((state[target] ^ state[other]) - _rotated(state[other], bits)) & _WORD


def _rotated(word: int, bits: int) -> int:
    return (word << bits | word >> 32 - bits) & _WORD
