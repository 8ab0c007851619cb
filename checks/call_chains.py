"""Adds made-up call chains to the samples of an x86 `synth-recording` file, which has none."""

import random
import struct
from pathlib import Path

SAMPLE, CALLCHAIN, ID = 9, 1 << 5, 1 << 6
CONTEXT_KERNEL, CONTEXT_USER = 2**64 - 128, 2**64 - 512


def with_call_chains(source: Path, target: Path) -> None:
    data = bytearray(source.read_bytes())
    entry_size, attrs_at, attrs_size, start, size = struct.unpack_from("<5Q", data, 16)
    for at in range(attrs_at + 24, attrs_at + attrs_size, entry_size):
        (sample_type,) = struct.unpack_from("<Q", data, at)
        struct.pack_into("<Q", data, at, sample_type | CALLCHAIN)
    # The chain follows the header, IP, thread, time, address, ID, CPU and period.
    chain_at = 56 + (8 if sample_type & ID else 0)

    rng, records, at = random.Random(1), bytearray(), start
    callers: list[int] = []
    while at < start + size:
        kind, _, length, ip = struct.unpack_from("<IHHQ", data, at)
        record = data[at : at + length]
        at += length
        if kind == SAMPLE:
            if ip < 2**63 and len(callers) < 4 and ip not in callers:
                callers.append(ip)
            chain = [CONTEXT_KERNEL, ip, CONTEXT_USER] if ip >= 2**63 else [CONTEXT_USER, ip]
            chain += rng.choice([callers[:1], callers[:1], callers[:2], callers[1:], callers[::-1]])
            record[chain_at:chain_at] = struct.pack(f"<{len(chain) + 1}Q", len(chain), *chain)
            struct.pack_into("<H", record, 6, len(record))
        records += record

    features = sum(byte.bit_count() for byte in data[72:104])
    for at in range(start + size, start + size + 16 * features, 16):
        struct.pack_into("<Q", data, at, struct.unpack_from("<Q", data, at)[0] + len(records) - size)
    struct.pack_into("<Q", data, 48, len(records))
    target.write_bytes(data[:start] + records + data[start + size :])
