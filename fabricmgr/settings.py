"""Settings, from `FABRICMGR_…` environment variables. Secrets live here and nowhere else."""

import json
import os
import re
import ssl
from dataclasses import replace
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from platformdirs import user_data_path
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    HttpUrl,
    IPvAnyNetwork,
    PositiveInt,
    PrivateAttr,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from fabricmgr.domain.devices import Credentials

PREFIX = "FABRICMGR_"
Seconds = Annotated[float, Field(gt=0, le=86_400)]


class SettingsError(Exception):
    pass


def protected_url(url: str) -> str:
    parsed = HttpUrl(url)
    if parsed.scheme != "https" and parsed.host not in ("localhost", "127.0.0.1", "[::1]"):
        raise ValueError("an https:// address is needed")
    return url


def _grant(text: str) -> str:
    if not re.fullmatch(r"admin|operator|viewer|(tenant|tenant_admin):[\w.-]+", text):
        raise ValueError(f"{text!r} is not admin, operator, viewer, tenant:NAME or tenant_admin:NAME")
    return text


def _json(value: object) -> object:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f'write JSON, such as {{"gpu-admins": "admin"}} ({error})') from None


def _words(value: object) -> object:
    return value.replace(",", " ").split() if isinstance(value, str) else value


Grants = Annotated[dict[str, Annotated[str, AfterValidator(_grant)]], NoDecode, BeforeValidator(_json)]
Networks = Annotated[list[IPvAnyNetwork], NoDecode, BeforeValidator(_words)]


class Environment(BaseSettings):
    """Settings from the environment. Each secret can also be given as `…_FILE`, the path of a file that holds it."""

    model_config = SettingsConfigDict(env_prefix=PREFIX, env_ignore_empty=True, hide_input_in_errors=True)

    _prefix: str = PrivateAttr(PREFIX)
    _from_files: frozenset[str] = PrivateAttr(frozenset())

    def __init__(self, _env_prefix: str = PREFIX, **values: Any) -> None:
        from_files = set()
        for name, field in type(self).model_fields.items():
            variable = f"{_env_prefix}{name.upper()}"
            if SecretStr in get_args(field.annotation) and (path := os.environ.get(f"{variable}_FILE")):
                if os.environ.get(variable):
                    raise SettingsError(f"Set {variable} or {variable}_FILE, not both.")
                from_files.add(name.upper())
                try:
                    values.setdefault(name, Path(path).read_text("utf-8-sig").strip())
                except (OSError, UnicodeError) as error:
                    raise SettingsError(f"{variable}_FILE cannot be read: {error}") from None
        try:
            super().__init__(_env_prefix=_env_prefix, **values)
        except ValidationError as error:
            faults = (
                "".join(f"{_env_prefix}{str(name).upper()}: " for name in each["loc"][:1]) + each["msg"]
                for each in error.errors()
            )
            raise SettingsError("; ".join(faults).replace("Value error, ", "")) from None
        self._prefix, self._from_files = _env_prefix, frozenset(from_files)


class DeviceSecrets(Environment):
    ufm_token: SecretStr | None = None
    ufm_username: str | None = None
    ufm_password: SecretStr | None = None
    ufm_ca_file: Path | None = None
    ufm_cert_file: Path | None = None
    ufm_key_file: Path | None = None
    nvlink_username: str | None = None
    nvlink_password: SecretStr | None = None
    nvlink_ca_file: Path | None = None
    nvlink_cert_file: Path | None = None
    nvlink_key_file: Path | None = None
    agent_token: SecretStr | None = None
    agent_ca_file: Path | None = None

    def for_subnet(self) -> Credentials:
        token, password = reveal(self.ufm_token), reveal(self.ufm_password)
        files = self.ufm_ca_file, self.ufm_cert_file, self.ufm_key_file
        return self._sourced(
            Credentials(token, self.ufm_username, password, *files, reveal(self.agent_token), self.agent_ca_file)
        )

    def for_rack(self) -> Credentials:
        files = self.nvlink_ca_file, self.nvlink_cert_file, self.nvlink_key_file
        return self._sourced(Credentials(None, self.nvlink_username, reveal(self.nvlink_password), *files))

    def _sourced(self, credentials: Credentials) -> Credentials:
        """Say which variables they came from, so that an error names the one that this device reads."""
        return replace(credentials, prefix=self._prefix, from_files=self._from_files)


class Settings(DeviceSecrets):
    database_url: SecretStr | None = None
    database_connections: PositiveInt = 20
    data_dir: Path = Field(default_factory=lambda: user_data_path("fabricmgr"))
    admin_token: SecretStr | None = None
    paused: bool = False
    device_timeout_s: Seconds = 60
    read_timeout_s: Seconds | None = None
    device_concurrency: PositiveInt = 32
    settle_s: Annotated[float, Field(ge=0, le=86_400)] = 60
    lease_ttl_s: Seconds = 15
    resync_s: Seconds = 60
    ufm_poll_s: Seconds = 1
    sweep_lag_s: Annotated[float, Field(ge=0, le=3600)] = 20
    backoff_max_s: Seconds = 30
    heartbeat_s: Seconds | None = None
    warmup_s: Annotated[float, Field(ge=0, le=3600)] = 15
    event_retention_days: Annotated[float, Field(gt=0, le=36_500)] = 90
    access_log_retention_days: Annotated[float, Field(gt=0, le=36_500)] = 90
    steady_s: Annotated[float, Field(ge=0, le=30 * 86_400)] = 1800
    reservation_notice_s: Annotated[float, Field(ge=0, le=366 * 86_400)] = 3 * 86_400
    region: str | None = None
    log_format: Literal["auto", "json", "console"] = "auto"
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    ones_fabric: str | None = None
    ones_webhook_urls: SecretStr | None = None
    trusted_proxies: Networks = [ip_network("127.0.0.1"), ip_network("::1")]
    sign_in_failures_per_minute: PositiveInt = 20
    oidc_issuer: Annotated[str, AfterValidator(protected_url)] | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: SecretStr | None = None
    oidc_audience: str | None = None
    oidc_ca_file: Path | None = None
    oidc_scopes: str = "openid profile email"
    oidc_name_claim: str = "email"
    oidc_groups_claim: str = "groups"
    oidc_roles: Grants = {}
    metrics_token: SecretStr | None = None
    webhook_urls: SecretStr | None = None  # a URL can hold a credential
    webhook_secret: SecretStr | None = None
    webhook_events: Annotated[list[str], NoDecode, BeforeValidator(_words)] = []
    webhook_ca_file: Path | None = None
    webhook_timeout_s: Seconds = 10

    @field_validator("admin_token", "metrics_token", "oidc_client_secret", mode="before")
    @classmethod
    def _without_its_line_end(cls, secret: object) -> object:
        """Strip a secret's line end. A Kubernetes Secret made from a file keeps it, and no token would match."""
        return secret.strip() if isinstance(secret, str) else secret

    @model_validator(mode="after")
    def _oidc_is_whole(self) -> "Settings":
        needed = self.oidc_issuer, self.oidc_client_id, self.oidc_roles
        if any(needed) and not all(needed):
            raise ValueError(f"{PREFIX}OIDC_ISSUER, {PREFIX}OIDC_CLIENT_ID and {PREFIX}OIDC_ROLES go together")
        return self

    @model_validator(mode="after")
    def _secrets_are_usable(self) -> "Settings":
        for name in ("admin_token", "metrics_token"):
            if reveal(getattr(self, name)) == "":
                raise ValueError(f"{PREFIX}{name.upper()}, or its file, is empty")
        if self.database_url and not self.database_url.get_secret_value().startswith(("postgresql://", "postgres://")):
            raise ValueError(f"{PREFIX}DATABASE_URL must start with postgresql://")
        return self

    @property
    def tick_s(self) -> float:
        """How often a replica renews its lease, and looks for work that nobody woke it for."""
        return min(self.lease_ttl_s / 4, 5)

    @property
    def stale_after_s(self) -> float:
        """The age at which a reading no longer vouches for anything: nobody can be reconciling that device."""
        return 2 * self.resync_s + self.lease_ttl_s

    @property
    def lands_in_s(self) -> float:
        """How long from now a write of a step that starts now may still land."""
        return self.device_timeout_s + self.settle_s

    @property
    def own_pause(self) -> str | None:
        """Why this process writes nothing, whatever the database says."""
        return "the server runs with FABRICMGR_PAUSED" if self.paused else None

    def secrets(self, name: str | None) -> DeviceSecrets:
        """The credentials for a device that says `credentials: NAME`, or the default ones."""
        return DeviceSecrets(_env_prefix=f"{PREFIX}CRED_{name.upper().replace('-', '_')}_") if name else self


def reveal(secret: SecretStr | None) -> str | None:
    return None if secret is None else secret.get_secret_value()


def trusting(ca_file: Path | None, variable: str) -> ssl.SSLContext:
    """Make a TLS context that trusts this file's authorities or, with no file, the system's."""
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise SettingsError(f"{PREFIX}{variable} cannot be used: {error}") from None
