"""Reachability, round-trip time and clock offset between two hosts, over the port that the server will use."""

from __future__ import annotations

import socket
import struct
import time
from contextlib import suppress

from ..plugins.module_utils.errors import Refusal

_EXCHANGES = 20
_PATIENCE_S = 20
_STAMP = struct.Struct("!d")


def answer(address: str, port: int) -> None:
    """On the machine under test: tell one caller the time, as often as it asks."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    with socket.create_server((address, port), family=family) as listener, suppress(socket.timeout):
        listener.settimeout(_PATIENCE_S)
        with listener.accept()[0] as caller:
            caller.settimeout(_PATIENCE_S)
            while caller.recv(1):
                caller.sendall(_STAMP.pack(time.time()))


def ask(address: str, port: int) -> dict[str, float]:
    """On the load generator. The quickest exchange gives the offset, which is then right to half its round trip."""
    exchanges = []
    with _connect(address, port) as link, link.makefile("rb") as replies:
        for dummy in range(_EXCHANGES):
            sent = time.time()
            link.sendall(b"?")
            (theirs,) = _STAMP.unpack(replies.read(_STAMP.size))
            received = time.time()
            exchanges.append((received - sent, theirs - (sent + received) / 2))
    exchanges.sort()
    return {"round_trip_ms": 1000 * exchanges[_EXCHANGES // 2][0], "clock_offset_s": exchanges[0][1]}


def _connect(address: str, port: int) -> socket.socket:
    deadline = time.monotonic() + _PATIENCE_S
    while True:
        try:
            return socket.create_connection((address, port), timeout=5)
        except OSError as error:
            if time.monotonic() > deadline:
                raise Refusal(
                    f"The load generator cannot reach {address} port {port} ({error}). Open that port in the "
                    "firewall, or set cpubench_server_address or cpubench_port."
                ) from error
            time.sleep(0.1)
