import socket
from datetime import UTC, datetime, timedelta

import pytest
import trustme


@pytest.fixture
def dead_port():
    """A port of our own that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


class Authority:
    def __init__(self, folder):
        folder.mkdir()
        self.ca = trustme.CA()
        self.ca_file, self.cert_file, self.key_file = folder / "ca.pem", folder / "cert.pem", folder / "key.pem"
        self.ca.cert_pem.write_to_path(self.ca_file)
        client = self.ca.issue_cert("fabricmgr.test")
        client.cert_chain_pems[0].write_to_path(self.cert_file)
        client.private_key_pem.write_to_path(self.key_file)

    def server(self, name="127.0.0.1", expired=False):
        return self.ca.issue_cert(name, not_after=datetime.now(UTC) + timedelta(days=-1 if expired else 1))


@pytest.fixture
def pki(tmp_path):
    return Authority(tmp_path / "ours")


@pytest.fixture
def other_pki(tmp_path):
    return Authority(tmp_path / "theirs")
