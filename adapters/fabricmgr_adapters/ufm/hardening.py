"""Verdicts on the subnet manager's settings. The settings hold its keys in clear, so no value leaves this module."""

from collections.abc import Callable

import msgspec


def _number(value: str) -> int:
    return int(value, 16 if value.startswith("0x") else 10)


def _flag(value: str) -> bool:
    return {"true": True, "1": True, "false": False, "0": False}[value]


_SAFE: dict[str, Callable[[str], bool]] = {
    "m_key": lambda value: _number(value) != 0,
    "m_key_per_port": _flag,
    "m_key_protection_level": lambda value: _number(value) >= 2,
    "sm_key": lambda value: _number(value) > 1,
    "sa_key": lambda value: _number(value) > 1,
    "randomize_sa_key": _flag,
    "sa_enhanced_trust_model": _flag,
    "no_partition_enforcement": lambda value: not _flag(value),
    "allowed_sm_guids": lambda value: value not in ("", "(null)", "[]"),
    "cc_key_enable": lambda value: _number(value) == 2,
    "n2n_key_enable": lambda value: _number(value) == 2,
    "vs_key_enable": lambda value: _number(value) == 2,
}


def verdicts(body: bytes) -> dict[str, bool | None]:
    settings = msgspec.json.decode(body, type=dict[str, object])
    return {name: _verdict(safe, settings.get(name)) for name, safe in _SAFE.items()}


def _verdict(safe: Callable[[str], bool], value: object) -> bool | None:
    try:
        return None if value is None else safe(str(value).strip().lower())
    except (KeyError, ValueError):
        return None
