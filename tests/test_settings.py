import pytest

from fabricmgr.settings import Settings, SettingsError


def test_secrets_come_from_files_and_named_credentials_from_their_own_variables(monkeypatch, tmp_path):
    (tmp_path / "token").write_bytes(b"\xef\xbb\xbffrom-a-file\r\n")
    monkeypatch.setenv("FABRICMGR_UFM_TOKEN", "the-default")
    monkeypatch.setenv("FABRICMGR_CRED_HALL_B_UFM_TOKEN_FILE", str(tmp_path / "token"))
    settings = Settings()
    assert [settings.secrets(name).for_subnet().token for name in (None, "hall-b", "other")] == [
        "the-default",
        "from-a-file",
        None,
    ]
    assert "the-default" not in repr(settings) + repr(settings.for_subnet())


@pytest.mark.parametrize("name", ["admin_token", "metrics_token", "oidc_client_secret"])
def test_a_token_that_reached_its_variable_from_a_file_loses_the_line_end(monkeypatch, name):
    monkeypatch.setenv(f"FABRICMGR_{name.upper()}", "0123abcd\n")
    assert getattr(Settings(), name).get_secret_value() == "0123abcd"


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"SETTLE_S": "soon"}, "FABRICMGR_SETTLE_S: "),
        ({"DATABASE_URL": "mysql://me:hunter2@db"}, "must start with postgresql://"),
        ({"ADMIN_TOKEN_FILE": "/no/such/file"}, "FABRICMGR_ADMIN_TOKEN_FILE cannot be read"),
        ({"ADMIN_TOKEN_FILE": "/dev/null"}, "is empty"),
        ({"ADMIN_TOKEN": "\n"}, "is empty"),
        ({"ADMIN_TOKEN": "hunter2", "ADMIN_TOKEN_FILE": "/dev/null"}, "not both"),
    ],
)
def test_a_bad_setting_is_named_and_its_value_is_not_shown(monkeypatch, variables, message):
    for name, value in variables.items():
        monkeypatch.setenv(f"FABRICMGR_{name}", value)
    with pytest.raises(SettingsError, match=message) as raised:
        Settings()
    assert "hunter2" not in str(raised.value)
