import json

import pytest

from fabricmgr.domain.errors import Rejected
from fabricmgr.models import sitefile
from fabricmgr.models.site import Site

TYPED = """\
subnets:
  - name: compute
    url: https://ufm.example.net
    pkey_range: [0x100, 0x7ffe]
share_nodes: false
racks:
  - name: rack00
    controller: grpcs://10.0.0.5:9370
    mode: manage
    nodes:
      - name: 010
        tray: 010
        hcas: [[0x946dae0300a10000], [0002000300100001]]
      - name: no
        tray: 1
        hcas: [[1234e67890123456]]
"""
MEANT = {
    "subnets": [{"name": "compute", "url": "https://ufm.example.net", "pkey_range": ["0x100", "0x7ffe"]}],
    "share_nodes": False,
    "racks": [
        {
            "name": "rack00",
            "controller": "grpcs://10.0.0.5:9370",
            "mode": "manage",
            "nodes": [
                {"name": "010", "tray": 10, "hcas": [["0x946dae0300a10000"], ["0x0002000300100001"]]},
                {"name": "no", "tray": 1, "hcas": [["0x1234e67890123456"]]},
            ],
        }
    ],
}
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))


@pytest.mark.parametrize(
    "content",
    [
        TYPED.encode(),
        TYPED.replace("\n", "\r\n").encode("utf-8-sig"),
        TYPED.encode("utf-16"),
        f"# A comment\n---\n{TYPED}---\n".encode(),
        TYPED.replace("0x946dae", "0X946DAE").replace("mode: manage", "Mode: MANAGE").replace("false", "No").encode(),
        TYPED.replace("mode: manage", "mode: manage\n    <<: {mode: observe}\n    credentials:").encode(),
        json.dumps(MEANT, indent="\t").encode(),
        json.dumps(MEANT, separators=(",", ":")).replace("/", "\\/").encode(),
        sitefile.dump(Site.model_validate(MEANT)).encode(),
    ],
    ids=["typed", "windows", "utf-16", "markers", "capitals", "merge", "json-tabs", "json-compact", "dumped"],
)
def test_every_spelling_is_the_same_site(content):
    assert sitefile.load(content) == Site.model_validate(MEANT)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (TYPED.replace("tray: 1", "trey: 1"), r"line 15: racks\[0\].nodes\[1\].trey: unknown field"),
        (TYPED.replace("tray: 1", "tray: one"), r"line 15: .*tray: must be a whole number$"),
        ("racks:\n- mode: watch", r"line 2: .*name: this is missing, line 2: .*mode: must be 'manage' or 'observe'"),
        (TYPED.replace("0002000300100001", "20003"), "line 13: .* is not a GUID"),
        (TYPED.replace("0x7ffe", "256"), "line 4: .* is not a PKey"),
        (TYPED.replace("tray: 1", "tray: 1\n        Tray: 2"), "line 16: `tray` is given twice, first on line 15"),
        (TYPED.replace("name: no", "name: 010"), "line 14: node 010 appears twice"),
        (TYPED.replace("1234e67890123456", "0x946DAE0300A10000"), "line 16: GUID 0x946dae0300a10000 appears twice"),
        (TYPED.replace("    mode", "\tmode"), "line 9: .* has a tab"),
        (TYPED.replace("name: no", "name: !ENV no"), "line 14: the tag !ENV"),
        (TYPED.replace("0x7ffe]", "0x7ffe"), "line 5: .* from line 4"),
        (f"{TYPED}---\n{TYPED}", "line 17: a second document"),
        ("racks:\n", "line 1: racks"),
        (TYPED.replace("name: compute", "name:\xa0compute"), "line 2: a no-break space"),
        ('// Our site\n{\n  "racks"', "starts '// Our site"),
        ("", "not a site file"),
        ("racks: &a [*a]", "line 1: .* no anchor"),
        ("racks: " + "[" * 20 + "]" * 20, "nested more than"),
        ("racks: []\n\0", "not plain text"),
        (BOMB, "aliases expand"),
    ],
    ids=lambda value: "" if "\n" in value else value[:30],
)
def test_a_fault_is_named_with_its_line(text, words):
    with pytest.raises(Rejected, match=words):
        sitefile.load(text.encode())
