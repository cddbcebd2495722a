"""What a text in the search box could mean. People paste what another tool has printed."""

import re
from dataclasses import dataclass

_HOST = re.compile(r"(?:[a-z+]+://)?(?P<host>[\w.-]+?)\.?(?::(?P<number>[0-9]{1,5}))?/?")


@dataclass(frozen=True, slots=True)
class Terms:
    text: str  # part of a name or an address
    hosts: list[str]  # a whole host name, with and without its DNS domain
    index: int | None  # what follows a host's colon: a GPU, if it has that many, and otherwise a port
    digits: str | None  # part of a UID or GUID, without 0x or colons
    whole_ids: list[str]  # a whole UID or GUID as we store it, given in hex or in decimal

    @classmethod
    def of(cls, typed: str) -> "Terms":
        text = typed.lower()
        address = _HOST.fullmatch(text)
        digits = re.fullmatch("[0-9a-f]{4,}", text.removeprefix("0x").replace(":", ""))
        whole = [int(digits[0], 16)] if digits and 12 <= len(digits[0]) <= 16 else []
        whole += [int(text)] if re.fullmatch("[0-9]{12,20}", text) else []
        return cls(
            text=text,
            hosts=[address["host"], address["host"].partition(".")[0]] if address else [],
            index=int(address["number"]) if address and address["number"] else None,
            digits=digits[0] if digits else None,
            whole_ids=[f"{number:#018x}" for number in whole],
        )
