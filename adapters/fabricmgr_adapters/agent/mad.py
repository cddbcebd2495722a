"""Subnet management queries by directed route, through libibmad. Nothing here can set an attribute.

A directed route needs no subnet manager and no LID, and multi-plane XDR fabrics allow nothing else.
"""

import ctypes
from enum import IntEnum
from functools import lru_cache
from typing import Protocol

_CLASSES = (0x01, 0x81)  # Subnet management, by LID and by directed route.
_TIMEOUT_MS, _TRIES = 300, 2
_STRUCT_BYTES = 256  # More than `ib_portid_t` or `umad_port_t` needs.
_ROUTE_OFFSET = 4  # of `drpath` in `ib_portid_t`
_GUID_OFFSET = 64  # of `port_guid` in `umad_port_t`


class Attribute(IntEnum):
    NODE_DESCRIPTION = 0x10
    NODE_INFO = 0x11
    SWITCH_INFO = 0x12
    PORT_INFO = 0x15
    PKEY_TABLE = 0x16
    SM_INFO = 0x20


class Mad(Protocol):
    guid: str  # The local port's.

    def get(self, route: str, m_key: int, attribute: Attribute, modifier: int = 0) -> bytes | None:
        """The attribute's 64 bytes from the end of a route such as `0,1,17`, or None if no answer came."""


class LocalPort:
    def __init__(self, adapter: str | None, number: int) -> None:
        """Opens a port of this host. With no adapter, the library takes the first active one. Raises `OSError`."""
        self._library = library = ctypes.CDLL("libibmad.so.5")
        name = adapter.encode() if adapter else None
        library.mad_rpc_open_port.restype = ctypes.c_void_p
        self._port = ctypes.c_void_p(library.mad_rpc_open_port(name, number, (ctypes.c_int * 2)(*_CLASSES), 2))
        facts = ctypes.create_string_buffer(_STRUCT_BYTES)
        if not self._port or library.umad_get_port(name, number, facts) < 0:
            raise OSError("no InfiniBand port could be opened; check ib_umad and the rights to /dev/infiniband/umad*")
        self.guid = f"0x{facts.raw[_GUID_OFFSET : _GUID_OFFSET + 8].hex()}"
        library.umad_release_port(facts)
        library.mad_rpc_set_timeout(self._port, _TIMEOUT_MS)
        library.mad_rpc_set_retries(self._port, _TRIES)
        library.smp_query_via.restype = ctypes.c_void_p
        self._m_key = 0
        self._address = lru_cache(maxsize=1024)(self._parse)

    def get(self, route: str, m_key: int, attribute: Attribute, modifier: int = 0) -> bytes | None:
        if m_key != self._m_key:
            self._library.smp_mkey_set(self._port, ctypes.c_uint64(m_key))
            self._m_key = m_key
        reply = ctypes.create_string_buffer(64)
        answered = self._library.smp_query_via(reply, self._address(route), attribute, modifier, 0, self._port)
        return reply.raw if answered else None

    def _parse(self, route: str) -> "ctypes.Array[ctypes.c_char]":
        address = ctypes.create_string_buffer(_STRUCT_BYTES)
        self._library.str2drpath(ctypes.byref(address, _ROUTE_OFFSET), route.encode(), 0, 0)
        return address
