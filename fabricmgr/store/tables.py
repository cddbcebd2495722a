"""The schema. Migrations build it; a test holds the two equal.

Lock order: the site lock, then the tenant's row, then anything else. Every transaction that changes a tenant's
allocations, partitions or operations takes that tenant's row first.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    DateTime,
    Double,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, JSONB, TSTZRANGE, ExcludeConstraint

metadata = MetaData()
Time = DateTime(timezone=True)


def key(kind: Any = Integer) -> Column[int]:
    return Column("id", kind, Identity(), primary_key=True)


def required(name: str, kind: Any, default: str | None = None) -> Column[Any]:
    return Column(name, kind, nullable=False, server_default=None if default is None else text(default))


def reference(name: str, table: str, on_delete: str | None = None, *, optional: bool = False) -> Column[Any]:
    return Column(name, ForeignKey(f"{table}.id", ondelete=on_delete), nullable=optional)


def index(name: str, *columns: Any, where: str | None = None, **options: Any) -> Index:
    return Index(name, *columns, postgresql_where=text(where) if where else None, **options)


site = Table(
    "site",
    metadata,
    Column("id", Boolean, CheckConstraint("id"), primary_key=True, server_default=text("true")),
    required("revision", Integer, "0"),
    required("document", JSONB, """'{"racks": []}'"""),
    required("pkey_policy", Text, "'spanning'"),
    required("share_nodes", Boolean, "true"),
    required("require_wipe", Boolean, "false"),
    required("park_idle_trays", Boolean, "false"),
    Column("paused", Text),
    required("repairs_per_hour", Integer, "4"),
    required("tenant_reports_per_day", Integer, "1"),
    Column("repairs_halted", Text),  # why automatic repairs wait for a person
    Column("repairs_resumed_at", Time),
    Column("recovery", Text),  # why that pause awaits a recovery
    required("timeline", Text, "current_timeline()"),  # PostgreSQL's, as last noticed
)

# Deleting a silent replica's row is the takeover: the foreign keys drop its claims and its devices.
replicas = Table(
    "replicas",
    metadata,
    Column("id", Uuid, primary_key=True),
    required("name", Text),
    required("reconciles", Boolean),
    Column("timeline", Text),  # It has no write under way that this timeline lacks a record of.
    required("expires_at", Time),
    Column("version", Text),  # NULL for 0.1, which a trigger gives no lease
)

claims = Table(
    "claims",
    metadata,
    Column("id", Uuid, primary_key=True),
    reference("replica_id", "replicas", "CASCADE"),
    Column("device_id", Integer),  # set for a write to something that has no row in `partitions`
)

devices = Table(
    "devices",
    metadata,
    key(),
    # From the site document.
    required("kind", Text),
    required("name", Text),
    Column("address", Text),
    Column("credentials", Text),
    Column("server_name", Text),
    Column("witness", Text),
    required("mode", Text),
    Column("multicast_limit", Integer),
    required("spare_trays", Integer, "0"),  # its own number, or else the site's
    required("by_uid", Boolean, "false"),
    Column("qos", JSONB),
    Column("pkey_low", Integer),
    Column("pkey_high", Integer),
    required("shared_pkeys", ARRAY(Integer), "'{}'"),  # its services' too
    required("services", JSONB, "'[]'"),
    Column("sharp", Boolean),
    required("revision", Integer, "0"),
    # From operators.
    Column("paused", Text),
    Column("cordon", Text),
    Column("pause_window", Integer),  # These two hold the id of an active maintenance window, as do those of nodes.
    Column("cordon_window", Integer),
    required("timeline", Text, "current_timeline()"),  # On any other, it must be compared before it is written to.
    # From its reconciler.
    reference("replica_id", "replicas", "SET NULL", optional=True),
    required("state", Text, "'connecting'"),
    Column("error", Text),
    Column("polled", Text),  # why its event stream is of no use
    required("identity_changed", Boolean, "false"),  # whether that is why it was last unavailable
    required("read_revision", Integer, "0"),
    Column("observed_at", Time),
    Column("next_attempt_at", Time),
    Column("domain_uuid", Text, unique=True),
    Column("version", Text),
    required("chassis_serials", JSONB, "'{}'"),  # by the chassis's number
    required("sets_sharp", Boolean, "false"),
    Column("health", Text),
    required("multicast_groups", Integer, "0"),
    required("max_partitions", Integer, "0"),
    required("warnings", ARRAY(Text), "'{}'"),
    required("foreign_partitions", JSONB, "'[]'"),
    required("findings", JSONB, "'[]'"),
    # For its next reading to record.
    Column("unwatched_since", Time),
    required("review_due", Boolean, "false"),
    index("devices_name", text("lower(name)"), unique=True),
    index("devices_with_spares", "id", where="spare_trays > 0"),
    index("devices_subnets", "id", where="kind = 'subnet'"),
)

nodes = Table(
    "nodes",
    metadata,
    key(),
    reference("rack_id", "devices", "CASCADE"),
    required("name", Text),
    Column("chassis", Integer),
    Column("tray", Integer),
    required("health", Text, "'unknown'"),
    Column("cordon", Text),
    Column("cordon_window", Integer),
    required("switches", ARRAY(Text), "'{}'"),  # its switch groups, nearest first
    Column("added_at", Time, server_default=text("now()")),
    index("nodes_name", text("lower(name)"), unique=True),
    index("nodes_rack", "rack_id"),
)

gpus = Table(
    "gpus",
    metadata,
    key(),
    reference("node_id", "nodes", "CASCADE"),
    reference("rack_id", "devices", "CASCADE"),
    required("index", Integer),
    Column("location", Text),
    Column("uid", Text),
    required("health", Text, "'unknown'"),
    required("external", Boolean, "false"),
    Column("cordon", Text),
    Column("cordon_window", Integer),
    UniqueConstraint("node_id", "index"),
    index("gpus_location", "rack_id", "location"),
    index("gpus_uid", "uid"),
)

# Nodes without GPUs. The last four columns are to a host what `allocations` is to a GPU.
hosts = Table(
    "hosts",
    metadata,
    key(),
    required("name", Text),
    reference("tenant_id", "tenants", optional=True),
    required("committed", Boolean, "false"),
    required("held_by", ARRAY(BigInteger), "'{}'"),
    required("awaiting_wipe", Boolean, "false"),
    index("hosts_name", text("lower(name)"), unique=True),
    index("hosts_tenant", "tenant_id"),
)

# A port is one GPU's, one host's, or one node's service port. So it has one owner, as they do.
ports = Table(
    "ports",
    metadata,
    Column("guid", Text, primary_key=True),
    reference("gpu_id", "gpus", "CASCADE", optional=True),
    reference("service_node_id", "nodes", "CASCADE", optional=True),
    reference("host_id", "hosts", "CASCADE", optional=True),
    CheckConstraint("num_nonnulls(gpu_id, service_node_id, host_id) = 1", name="ports_one_place"),
    required("for_services", Boolean, "false"),
    required("position", Integer),
    reference("subnet_id", "devices", "SET NULL", optional=True),
    required("listed_by", ARRAY(Integer), "'{}'"),
    Column("up", Boolean),
    Column("switch", Text),
    required("external", Boolean, "false"),
    Column("table_fault", Text),  # why its PKey table keeps it from being sold
    index("ports_gpu", "gpu_id"),
    index("ports_node", "service_node_id", where="service_node_id IS NOT NULL"),
    index("ports_host", "host_id", where="host_id IS NOT NULL"),
    index("ports_table_fault", "subnet_id", where="table_fault IS NOT NULL"),
    index("ports_external", "subnet_id", where="external"),
    index("ports_repeated", "guid", where="cardinality(listed_by) > 1"),
)

# A subnet's cables as last discovered. `digest` is that of UFM's last reading, whatever the source.
cabling = Table(
    "cabling",
    metadata,
    Column("subnet_id", ForeignKey("devices.id", ondelete="CASCADE"), primary_key=True, autoincrement=False),
    required("source", Text),
    required("changed_at", Time, "now()"),
    required("digest", Text),
    required("links", Text),
    required("links_down", Text, "''"),
    required("groups", Text, "'[]'"),
)

# Where each of the site's ports was last seen cabled to. It outlasts the link, which is when a ticket needs it.
port_cables = Table(
    "port_cables",
    metadata,
    Column("guid", Text, primary_key=True),
    required("switch_guid", Text),
    required("switch", Text),
    required("switch_port", Text),
)

# Of the certificates that a connection to a device or its witness relies on, the one that expires first.
certificates = Table(
    "certificates",
    metadata,
    Column("device_id", ForeignKey("devices.id", ondelete="CASCADE"), primary_key=True, autoincrement=False),
    Column("endpoint", Text, primary_key=True),
    required("revision", Integer),
    required("checked_at", Time),
    Column("what", Text),
    Column("expires_at", Time),
)

# Placement's count of each rack. Triggers note in `stale_space` the racks to count again: only appending, they never
# make one writer wait for another.
rack_space = Table(
    "rack_space",
    metadata,
    Column("rack_id", Integer, primary_key=True, autoincrement=False),
    required("free_trays", Integer),
    required("trays", Integer),
    required("tray_gpus", Integer),
    required("spare_gpus", Integer),
    required("switches", ARRAY(Text)),
    Column("fabric", Text),
)

# The trays that only a repair may take. They are chosen when their rack is counted, under the placement lock.
spares = Table(
    "spares",
    metadata,
    Column("node_id", Integer, primary_key=True, autoincrement=False),
    required("rack_id", Integer),
    index("spares_rack", "rack_id"),
)

stale_space = Table("stale_space", metadata, required("rack_id", Integer))

# A deleted tenant's row stays, for its history and its retired partitions.
tenants = Table(
    "tenants",
    metadata,
    key(),
    required("name", Text),
    required("description", Text, "''"),
    required("labels", JSONB, "'{}'"),
    Column("pkey_policy", Text),
    Column("gpu_limit", Integer),
    required("repair", Text, "'manual'"),
    required("repair_grace_s", Integer, "900"),
    required("services", ARRAY(Text), "'{}'"),
    Column("qos", JSONB),
    Column("sharp", Boolean),
    required("revision", Integer, "0"),
    required("created_at", Time, "now()"),
    required("updated_at", Time, "now()"),
    Column("deleted_at", Time),
    index("tenants_name", text("lower(name)"), where="deleted_at IS NULL", unique=True),
)

# A row that is not committed holds its GPU from other tenants: while it joins, and after it has left or failed to join,
# until each partition in `held_by` has settled.
allocations = Table(
    "allocations",
    metadata,
    Column("gpu_id", ForeignKey("gpus.id", ondelete="CASCADE"), primary_key=True, autoincrement=False),
    reference("tenant_id", "tenants"),
    required("committed", Boolean, "false"),
    required("held_by", ARRAY(BigInteger), "'{}'"),
    required("awaiting_wipe", Boolean, "false"),
    required("group_name", Text, "''"),
    required("retiring", Boolean, "false"),  # A spare has joined in its place, so no limit counts it.
    index("allocations_tenant", "tenant_id"),
)

pkeys = Table(
    "pkeys",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    reference("tenant_id", "tenants"),
    required("name", Text),
    UniqueConstraint("tenant_id"),
)

partitions = Table(
    "partitions",
    metadata,
    key(BigInteger),
    reference("device_id", "devices", "CASCADE"),
    reference("tenant_id", "tenants", optional=True),
    required("parked", Text, "''"),  # The row is then no tenant's, and parks the free tray of that name.
    CheckConstraint("(tenant_id IS NULL) = (parked <> '')", name="partitions_one_owner"),
    required("number", Integer),
    required("name", Text),
    required("unnamed", Boolean, "false"),
    required("adopted", Boolean, "false"),
    required("multicast_limit", Integer, "0"),
    required("by_uid", Boolean, "false"),
    Column("qos", JSONB),
    Column("sharp", Boolean),
    required("retuning", Boolean, "false"),
    required("group_name", Text, "''"),
    required("service", Text, "''"),  # The row is then one tenant's share of that service's PKey.
    required("members", ARRAY(Text), "'{}'"),
    required("footprint", ARRAY(Text), "'{}'"),
    required("unseen", ARRAY(Text), "'{}'"),
    reference("claim_id", "claims", "SET NULL", optional=True),
    Column("unsettled_until", Time),
    required("changed_at", Time, "clock_timestamp()"),
    Column("verified_at", Time),
    Column("retired_at", Time),
    required("health", Text, "'healthy'"),
    Column("error", Text),
    index("partitions_live_number", "device_id", "number", where="retired_at IS NULL AND service = ''", unique=True),
    index("partitions_live", "device_id", where="retired_at IS NULL"),
    index(
        "partitions_live_tenant",
        "tenant_id",
        "device_id",
        "group_name",
        "service",
        where="retired_at IS NULL",
        unique=True,
    ),
    index("partitions_live_parked", "device_id", "parked", where="retired_at IS NULL AND parked <> ''", unique=True),
    index("partitions_tenant", "tenant_id", "device_id"),
    index("partitions_number", "device_id", "number"),
    index("partitions_claim", "claim_id", where="claim_id IS NOT NULL"),
    index("partitions_unsettled", "device_id", where="unsettled_until IS NOT NULL"),
)

# Never pruned: this is the audit record, and the history that usage is worked out from.
operations = Table(
    "operations",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("position", BigInteger, Identity(), nullable=False, unique=True),
    reference("tenant_id", "tenants"),
    required("kind", Text),
    required("state", Text),
    required("actor", Text),
    required("created_at", Time),
    Column("ended_at", Time),
    required("added", JSONB),
    required("removed", JSONB),
    required("moved", JSONB, "'[]'"),
    required("hosts_added", ARRAY(Text), "'{}'"),
    required("hosts_removed", ARRAY(Text), "'{}'"),
    required("nodes", ARRAY(Text)),
    required("gpus_after", Integer),
    required("steps", JSONB),
    required("warnings", ARRAY(Text)),
    required("for_tenants", JSONB, "'{}'"),  # the actor and the warnings that its tenant is told
    Column("error", JSONB),
    reference("claim_id", "claims", "SET NULL", optional=True),
    required("waiting_on", ARRAY(BigInteger), "'{}'"),
    required("caller", Text),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    index("operations_one_running", "tenant_id", where="state = 'running'", unique=True),
    index("operations_undoing", "tenant_id", where="state IN ('rolling_back', 'stuck')"),
    index("operations_tenant", "tenant_id", "position"),
    index("operations_unsuccessful", "state", "position", where="state <> 'succeeded'"),
    index("operations_created", "created_at"),
    index("operations_ended", "tenant_id", "ended_at", where="state = 'succeeded'"),
    index("operations_nodes", "nodes", postgresql_using="gin"),
    index("operations_claim", "claim_id", where="claim_id IS NOT NULL"),
    index("operations_key", "caller", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
)

# A trigger sets `position` as the transaction commits, so that a reader who has seen one has seen all before it.
events = Table(
    "events",
    metadata,
    key(BigInteger),
    Column("position", BigInteger, unique=True),
    required("at", Time, "clock_timestamp()"),
    required("type", Text),
    required("severity", Text),
    required("detail", Text),
    reference("tenant_id", "tenants", optional=True),
    Column("device", Text),
    Column("actor", Text),
    required("data", JSONB, "'{}'"),
    index("events_tenant", "tenant_id", "position"),
    index("events_at", "at"),
)


def _side() -> list[Column[Any]]:
    """What an incident has as a whole, and again for each tenant."""
    return [
        required("members", ARRAY(Text), "'{}'"),
        required("gpus", ARRAY(Text), "'{}'"),
        Column("last_clean_at", Time),
        required("seen_at", Time),
        Column("ended_at", Time),
        Column("ended_by", Text),  # A repair sets it before the reading that ends the incident.
    ]


# Never pruned, and kept when the device leaves the site.
incidents = Table(
    "incidents",
    metadata,
    key(BigInteger),
    required("code", Text),
    required("severity", Text),
    required("device_id", Integer),
    required("device", Text),
    Column("partition", Integer),
    required("detail", Text),
    *_side(),
    index("incidents_open", "device_id", where="ended_at IS NULL"),
    index("incidents_severity", "severity", "id"),
    index("incidents_ended", "ended_at"),
)

exposures = Table(
    "exposures",
    metadata,
    Column("incident_id", ForeignKey("incidents.id"), primary_key=True),
    Column("tenant_id", ForeignKey("tenants.id"), primary_key=True),
    *_side(),
    index("exposures_tenant", "tenant_id", "incident_id"),
)

# The stretches that the records do not cover: before incidents were kept, and what a restore or a failover lost.
history_gaps = Table(
    "history_gaps", metadata, key(), required("code", Text), Column("since", Time), required("until", Time)
)

tokens = Table(
    "tokens",
    metadata,
    key(),
    Column("digest", LargeBinary, nullable=False, unique=True),
    required("name", Text),
    required("role", Text),
    reference("tenant_id", "tenants", optional=True),
    required("created_at", Time, "now()"),
    required("created_by", Text),
    Column("expires_at", Time),
)

tallies = Table(
    "tallies",
    metadata,
    Column("type", Text, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("within_s", Double, primary_key=True),
    required("count", BigInteger),
    required("total_s", Double),
)


cursors = Table(
    "cursors",
    metadata,
    Column("name", Text, primary_key=True),
    required("position", BigInteger),
    reference("replica_id", "replicas", "SET NULL", optional=True),
    Column("stopped_at", Time),
)

# The webhooks that requests have asked for. Creating a tenant is no operation, so `operation_id` has no foreign key.
callbacks = Table(
    "callbacks",
    metadata,
    Column("id", Uuid, primary_key=True, server_default=text("gen_random_uuid()")),
    Column("operation_id", Uuid, nullable=False, unique=True),
    required("receiver", Text),  # a digest of its URL
    Column("body", Text),
    required("state", Text, "'pending'"),
    required("created_at", Time, "now()"),
    required("due_at", Time, "now()"),
    required("attempts", Integer, "0"),
    required("latest", JSONB, "'[]'"),
    index("callbacks_pending", "receiver", "due_at", where="state = 'pending'"),
)

# The servers that ONES clients have attached to tenants as shared.
attachments = Table(
    "attachments",
    metadata,
    Column("tenant_id", ForeignKey("tenants.id"), primary_key=True),
    Column("node_id", ForeignKey("nodes.id", ondelete="CASCADE"), primary_key=True),
)


sessions = Table(
    "sessions",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    required("kind", Text),
    required("caller", Text),
    required("name", Text),
    required("role", Text),
    reference("tenant_id", "tenants", optional=True),
    reference("token_id", "tokens", "CASCADE", optional=True),
    Column("admin_seal", LargeBinary),
    required("expires_at", Time),
    index("sessions_expiry", "expires_at"),
)

reservations = Table(
    "reservations",
    metadata,
    key(),
    reference("tenant_id", "tenants"),
    required("state", Text, "'booked'"),
    required("trays", Integer),
    required("starts_at", Time),
    required("ends_at", Time),
    required("at_end", Text),
    required("created_at", Time, "now()"),
    Column("started_at", Time),
    Column("ended_at", Time),
    Column("due_at", Time, server_default=text("now()")),  # when it next needs attention; NULL once it is over
    required("warned", Boolean, "false"),
    required("confirmed", Boolean, "true"),
    required("attempts", Integer, "0"),
    Column("waiting_code", Text),
    Column("waiting_for", Text),
    required("revision", Integer, "0"),
    required("caller", Text),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    index("reservations_tenant", "tenant_id"),
    index("reservations_due", "due_at", where="due_at IS NOT NULL"),
    index("reservations_key", "caller", "idempotency_key", unique=True, where="idempotency_key IS NOT NULL"),
)

bookings = Table(
    "bookings",
    metadata,
    Column("reservation_id", ForeignKey("reservations.id"), primary_key=True),
    Column("node_id", ForeignKey("nodes.id", ondelete="CASCADE"), primary_key=True),
    required("period", TSTZRANGE),
    required("live", Boolean, "true"),
    ExcludeConstraint(
        (text("int4range(node_id, node_id, '[]')"), "&&"), ("period", "&&"), name="bookings_never_overlap", where="live"
    ),
    index("bookings_node", "node_id", "live"),
)

access_log = Table(
    "access_log",
    metadata,
    key(BigInteger),
    required("at", Time),
    Column("actor", Text),
    Column("role", Text),
    Column("tenant", Text),
    Column("address", Text),
    Column("user_agent", Text),
    required("method", Text),
    required("path", Text),
    required("status", Integer),
    Column("code", Text),
    Column("request_id", Text, nullable=False, unique=True),
    Column("action", Text),
    required("source", Text),
    Column("region", Text),
    required("dry_run", Boolean),
    required("count", Integer),
    required("last_at", Time),
    index("access_log_last_at", "last_at"),
)

# Never pruned, since bills rest on it. A row is a spell in which one source called one node unhealthy.
node_failures = Table(
    "node_failures",
    metadata,
    key(BigInteger),
    reference("node_id", "nodes", "SET NULL", optional=True),
    required("node", Text),
    required("rack", Text),
    required("source", Text),
    required("key", Text, "''"),  # tells apart one source's failures, such as two alerts
    required("reason", Text),
    Column("indices", ARRAY(Integer)),  # the GPUs at fault, unless it is the whole tray
    Column("reported_by", Text),
    reference("tenant_id", "tenants", optional=True),  # whose own report it is
    required("started_at", Time, "clock_timestamp()"),
    Column("ended_at", Time),
    index("node_failures_open", "node_id", "source", "key", where="ended_at IS NULL", unique=True),
    index("node_failures_node_id", "node_id", "started_at"),
    index("node_failures_node", text("lower(node)"), "started_at"),
    index("node_failures_period", text("tstzrange(started_at, ended_at)"), postgresql_using="gist"),
    index("node_failures_tenant", "tenant_id", where="tenant_id IS NOT NULL"),
)

# The nodes that have failed too often of late to be sold. `steady_at` is set while they are healthy.
flapping = Table(
    "flapping",
    metadata,
    Column("node_id", ForeignKey("nodes.id", ondelete="CASCADE"), primary_key=True, autoincrement=False),
    Column("steady_at", Time),
)

# Never pruned. A row is a failed tray of one tenant, which has both trays from `spare_joined_at` to `ended_at`.
repairs = Table(
    "repairs",
    metadata,
    key(BigInteger),
    reference("tenant_id", "tenants"),
    reference("failure_id", "node_failures"),
    reference("node_id", "nodes", "SET NULL", optional=True),
    required("node", Text),
    required("rack", Text),
    required("indices", ARRAY(Integer)),
    required("state", Text, "'waiting'"),
    Column("waiting_code", Text),
    Column("waiting_for", Text),
    Column("spare", Text),
    required("automatic", Boolean, "false"),
    required("attempts", Integer, "0"),
    Column("due_at", Time),
    required("created_at", Time, "clock_timestamp()"),
    Column("started_at", Time),  # when it was counted against the hourly limit
    Column("spare_joined_at", Time),
    Column("leaves_at", Time),
    Column("ended_at", Time),
    index("repairs_open", "tenant_id", "node_id", where="ended_at IS NULL", unique=True),
    index("repairs_tenant", "tenant_id", "id"),
    index("repairs_node", "node_id"),
    index("repairs_started", "started_at", where="started_at IS NOT NULL"),
    index(
        "repairs_both_held",
        text("tstzrange(spare_joined_at, ended_at)"),
        where="spare_joined_at IS NOT NULL",
        postgresql_using="gist",
    ),
)

maintenance_windows = Table(
    "maintenance_windows",
    metadata,
    key(),
    required("state", Text, "'scheduled'"),
    required("racks", ARRAY(Text)),
    required("gpus", JSONB),
    Column("device", Text),
    required("starts_at", Time),
    required("ends_at", Time),
    required("reason", Text),
    Column("notice", Text),
    required("pause", Boolean),
    Column("started_at", Time),
    Column("ended_at", Time),
    required("created_at", Time, "now()"),
    required("created_by", Text),
    required("caller", Text),
    Column("idempotency_key", Text),
    Column("fingerprint", Text),
    index("maintenance_windows_live", "starts_at", where="state IN ('scheduled', 'active')"),
    index("maintenance_windows_key", "caller", "idempotency_key", where="idempotency_key IS NOT NULL", unique=True),
)

# Never pruned: each stretch in which a tenant's GPUs on one tray had failed, or a spare stood in for them. Triggers
# write it as an operation or a failure commits. They hold the events' lock, so it has no foreign key to wait for.
deductions = Table(
    "deductions",
    metadata,
    key(BigInteger),
    required("tenant_id", Integer),
    required("node_id", Integer),
    required("node", Text),
    required("kind", Text),
    required("indices", ARRAY(Integer)),
    required("failure_id", BigInteger),
    required("since", Time),
    Column("until", Time),
    index("deductions_open", "tenant_id", "node_id", where="until IS NULL"),
    index("deductions_period", text("tstzrange(since, until)"), postgresql_using="gist"),
)
