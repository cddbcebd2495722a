"""A later server may send values that this client's enumerations lack."""

import asyncio
import json
from uuid import UUID

import pytest
from pydantic import ValidationError

from fabricmgr import models
from fabricmgr.cli.commands.fleet import audit_status
from fabricmgr.client import Client
from fabricmgr.client.replies import read_reply
from fabricmgr.discovery import import_all
from fabricmgr.models.base import Output
from fabricmgr.models.site import Site
from fabricmgr.models.tenants import Tenant
from tests.support.servers import serving

NEW = "from-a-later-release"
MODELS = {each for module in import_all(models) for each in vars(module).values() if isinstance(each, type)}
REPLIES = sorted((each for each in MODELS if issubclass(each, Output)), key=lambda each: each.__name__)
FORMATS = {"date-time": "2026-03-02T10:15:00Z", "uuid": str(UUID(int=1))}


def reply(schema, definitions=None):
    """The least that a schema allows, but with `NEW` in every enumerated field at any depth."""
    definitions = definitions or schema.get("$defs", {})
    if "$ref" in schema:
        return reply(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if "anyOf" in schema:
        return reply(schema["anyOf"][0], definitions)
    if "enum" in schema or "const" in schema:
        return 8 if schema.get("type") == "integer" else NEW
    if schema.get("title") == "Site":  # Its racks and subnets have rules that a schema cannot state.
        return {"pkey_policy": NEW, "racks": [{"name": "row1", "mode": NEW}]}
    if "properties" in schema:
        fields = {name: reply(each, definitions) for name, each in schema["properties"].items()}
        return {name: each for name, each in fields.items() if name in schema.get("required", ()) or NEW in str(each)}
    if schema.get("type") == "array":
        return [reply(each, definitions) for each in schema.get("prefixItems") or [schema["items"]]]
    plain = {"integer": 1, "number": 1, "boolean": True, "object": {}}
    return FORMATS.get(schema.get("format")) or plain.get(schema.get("type"), "text")


def test_every_enumerated_field_of_every_reply_takes_a_new_value_and_prints_it():
    tried = set()
    for model in [Site, *REPLIES]:
        sent = json.dumps(reply(model.model_json_schema()))
        if NEW in sent:
            assert read_reply(model, sent).model_dump_json(warnings="error").count(NEW) == sent.count(NEW), model
            tried.add(model.__name__)
    assert tried >= {"Audit", "Diagnosis", "IsolationReport", "Operation", "Rack", "Site", "Tenant"}


def test_a_later_servers_mtu_and_rate_are_kept():
    qos = {"mtu_kib": 8, "rate_gbps": 1600}
    assert read_reply(Tenant, json.dumps(reply(Tenant.model_json_schema()) | {"qos": qos})).qos.model_dump() == qos


def test_a_reply_with_any_other_fault_is_still_refused():
    tenant = reply(Tenant.model_json_schema())
    for fault in ({"gpu_count": "many"}, {"pkey_policy": 7}):
        with pytest.raises(ValidationError):
            read_reply(Tenant, json.dumps(tenant | fault))


async def test_the_client_lists_a_tenant_with_a_new_kind_of_partition():
    async def later_server(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})
        page = {"items": [reply(Tenant.model_json_schema())]}
        await send({"type": "http.response.body", "body": json.dumps(page).encode()})

    async with serving(later_server) as url:
        with Client(url, "token") as client:
            [tenant] = await asyncio.to_thread(list, client.tenants())
    assert (tenant.partitions[0].kind, tenant.updated_at.year) == (NEW, 2026)


def test_an_unknown_verdict_is_never_taken_for_isolated():
    assert audit_status(NEW) == audit_status("unverified") != audit_status("isolated")
