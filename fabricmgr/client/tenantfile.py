"""Tenants in a file: a declaration in YAML or JSON, with GPUs and hosts as hostlists."""

import re
import sys
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Annotated, Any

import yaml
from pydantic import BeforeValidator, Field, ValidationError, field_validator

from fabricmgr.client import hostlist
from fabricmgr.client.errors import InvalidInput
from fabricmgr.domain.errors import Rejected
from fabricmgr.models import yamlfile
from fabricmgr.models.base import Count, Input, Name, explain
from fabricmgr.models.declarations import MAX_TENANTS, Declaration, DeclarationFault, DeclaredTenant
from fabricmgr.models.tenants import NewTenant, NodeGpus, Segment, Selector, TenantPatch
from fabricmgr.models.yamlfile import Place

# YAML that is cut off is often still valid, so a file that starts with the first of these must have the second.
FIRST_LINE, LAST_LINE = "# fabricmgr tenants", "# end of tenants"
MAX_NAMES = 2 * hostlist.MAX_NAMES  # A tray may be named in `gpus`, and again in a group.
_FORM = yamlfile.Form("tenant file", "tenants", ("pkey_policy", "repair"), ("description", "labels", "groups"))

Hostlists = Annotated[list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class _Entry(NewTenant):
    gpus: Hostlists | None = None
    groups: dict[Name, Hostlists] = {}
    count: Count | None = None
    racks: Count | None = None
    segment: Segment = None
    hosts: Hostlists | None = None

    @field_validator("gpus", "count", "racks", "hosts", mode="before")
    @classmethod
    def _has_a_value(cls, given: object) -> object:
        if given is None:
            raise ValueError("has no value. For none, write [] or 0; to leave them alone, take the line out")
        return given

    @field_validator("services", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: object) -> object:
        return [given] if isinstance(given, str) else given


class _Document(Input):
    tenants: Annotated[list[_Entry], Field(max_length=MAX_TENANTS)]


class TenantFile:
    """Reads a file's bytes. Raises `InvalidInput`, naming the fault and its line."""

    def __init__(self, content: bytes) -> None:
        self._content, self._names = content, 0
        self._places: dict[tuple[str, str | None], Place] = {}  # by tenant and node, in lower case
        self.is_whole = self._has(LAST_LINE)
        if self._has(FIRST_LINE) and not self.is_whole:
            raise InvalidInput(f"The file is cut off: it starts as an export does, and lacks the line `{LAST_LINE}`.")
        try:
            entries = yamlfile.load(content, _FORM, _Document).tenants
        except Rejected as error:
            raise InvalidInput(error.detail) from None
        self.declaration = Declaration(
            tenants=[self._declared(("tenants", at), each) for at, each in enumerate(entries)]
        )

    def located(self, faults: Sequence[DeclarationFault]) -> list[str]:
        """Each fault, after the line of its node, or else of its tenant."""
        places = [
            self._places.get((each.tenant.lower(), each.node and each.node.lower()))
            or self._places.get((each.tenant.lower(), None), ())
            for each in faults
        ]
        starts = yamlfile.line_labels(self._content, _FORM, places)
        return [start + each.detail for start, each in zip(starts, faults, strict=True)]

    def _has(self, comment: str) -> bool:
        text = self._content.replace(b"\0", b"")  # so that it is found in UTF-16 too
        return bool(re.search(rb"(?:^[\xef\xbb\xbf\xff\xfe]*|[\r\n])" + comment.encode(), text))

    def _declared(self, place: Place, entry: _Entry) -> DeclaredTenant:
        self._places[entry.name.lower(), None] = place
        fields = {name: getattr(entry, name) for name in entry.model_fields_set}
        fields["groups"] = {
            group: self._selectors(entry, (*place, "groups", group), hostlists)
            for group, hostlists in entry.groups.items()
        }
        if entry.gpus is not None:
            fields["gpus"] = self._selectors(entry, (*place, "gpus"), entry.gpus)
        if entry.hosts is not None:
            hosts = self._selectors(entry, (*place, "hosts"), entry.hosts)
            if with_gpus := [host.node for host in hosts if host.indices]:
                raise self._fault((*place, "hosts"), f"{with_gpus[0]} is given GPUs, and a host has none.")
            fields["hosts"] = [host.node for host in hosts]
        try:
            return DeclaredTenant(**fields)
        except ValidationError as error:
            raise self._fault(place, explain(error.errors())) from None

    def _selectors(self, entry: _Entry, place: Place, hostlists: Sequence[str]) -> list[Selector]:
        found: list[Selector] = []
        for at, text in enumerate(hostlists):
            try:
                selectors = hostlist.selectors([text])
            except InvalidInput as error:
                raise self._fault((*place, at), str(error)) from None
            self._names += len(selectors)
            if self._names > MAX_NAMES:
                raise self._fault((*place, at), f"A tenant file is limited to {MAX_NAMES:,} names.")
            self._places |= {(entry.name.lower(), each.node.lower()): (*place, at) for each in selectors}
            found += selectors
        return found

    def _fault(self, place: Place, detail: str) -> InvalidInput:
        return InvalidInput(yamlfile.line_labels(self._content, _FORM, [place])[0] + detail)


def document(declaration: Declaration) -> dict[str, Any]:
    """A file's contents as plain data. A field that has its default is left out."""
    return {"tenants": [_entry(tenant) for tenant in declaration.tenants]}


def dump(declaration: Declaration) -> str:
    """YAML that `TenantFile` reads back as the same declaration."""
    body = yaml.dump(document(declaration), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=sys.maxsize)
    return f"{FIRST_LINE}: keep this line and the last, which show that the file is whole.\n{body}{LAST_LINE}\n"


def _entry(tenant: DeclaredTenant) -> dict[str, Any]:
    fields = tenant.model_dump(mode="json", include={*TenantPatch.model_fields}, exclude_defaults=True)
    entry = {"name": tenant.name, **fields}
    if tenant.labels:
        entry["labels"] = dict(sorted(tenant.labels.items()))
    entry |= tenant.model_dump(include={"count", "racks", "segment"}, exclude_none=True)
    if tenant.gpus is not None:
        entry["gpus"] = _folded(tenant.gpus)
    if tenant.groups:
        entry["groups"] = {group: _folded(selectors) for group, selectors in tenant.groups.items()}
    if tenant.hosts is not None:
        entry["hosts"] = _folded(Selector(node=host) for host in tenant.hosts)
    return entry


def _folded(selectors: Iterable[Selector]) -> list[str]:
    """A hostlist for each run of nodes, so that a change to one rack is a change to one line."""
    hostlists: list[str] = []
    for whole, run in groupby(selectors, key=lambda each: each.indices is None):
        if whole:
            hostlists += hostlist.fold_each(each.node for each in run)
        else:
            hostlists += hostlist.fold_gpus(NodeGpus(node=s.node, indices=s.indices or []) for s in run).split()
    return hostlists


class _Dumper(yaml.SafeDumper):
    """Indents lists as people do, and keeps each value on one line."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        super().increase_indent(flow, False)

    def choose_scalar_style(self) -> str:
        style = str(super().choose_scalar_style())
        return '"' if style == "'" else style
