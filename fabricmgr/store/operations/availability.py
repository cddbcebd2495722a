"""Whether a GPU can be given, and why not. Allocation by name, placement and every count of free GPUs ask here.

The rule is SQL because it is asked of 100,000 GPUs at once. It speaks of a GPU `g`, its node `n`, its rack `r` and its
allocation `a`, as `GPUS` joins them. `domain.eligibility` has the words for each obstacle.
"""

from fabricmgr.store.recovery.doubt import why_paused

GPUS = """gpus g JOIN nodes n ON n.id = g.node_id JOIN devices r ON r.id = g.rack_id
    LEFT JOIN allocations a ON a.gpu_id = g.id"""


def why_cordoned(*rows: str) -> str:
    """SQL for why any of these rows of `gpus`, `nodes` or `devices` is cordoned, by a person or a window, or NULL."""
    own, windows = (", ".join(f"{row}.{column}" for row in rows) for column in ("cordon", "cordon_window"))
    return f"coalesce({own}, 'maintenance window ' || coalesce({windows}))"


CORDON = why_cordoned("g", "n", "r")

# A GPU's health is its controller's word, unless some source finds fault with its whole tray.
HEALTH = """CASE WHEN g.health = 'healthy' AND g.node_id IN (
    SELECT node_id FROM node_failures WHERE ended_at IS NULL AND indices IS NULL) THEN 'failed' ELSE g.health END"""

# The rule has two halves, since placement caches the first for each rack and asks the second afresh.
GPU_OBSTACLE = f"""CASE WHEN g.external THEN 'foreign_partition'
    WHEN EXISTS (SELECT FROM ports WHERE gpu_id = g.id AND external)
        OR g.node_id IN (SELECT service_node_id FROM ports
            WHERE service_node_id IS NOT NULL AND external) THEN 'foreign_pkey'
    WHEN {why_cordoned("g", "n")} IS NOT NULL THEN 'cordoned'
    WHEN {HEALTH} <> 'healthy' THEN 'unhealthy'
    WHEN g.node_id IN (SELECT node_id FROM flapping) THEN 'flapping'
    WHEN EXISTS (SELECT FROM ports WHERE gpu_id = g.id AND table_fault IS NOT NULL)
        THEN (SELECT min(table_fault) FROM ports WHERE gpu_id = g.id)
    WHEN g.node_id IN (SELECT service_node_id FROM ports
            WHERE service_node_id IS NOT NULL AND table_fault = 'port_table_differs')
        THEN 'port_table_differs' END"""
RACK_OBSTACLE = f"""CASE WHEN {why_cordoned("r")} IS NOT NULL THEN 'cordoned'
    WHEN r.mode <> 'manage' THEN 'view_only'
    WHEN r.state <> 'ready' THEN 'rack_down'
    WHEN {why_paused("r")} IS NOT NULL THEN 'paused' END"""
BOOKED = "EXISTS (SELECT FROM bookings WHERE node_id = n.id AND live OFFSET 0)"
SPARE = "EXISTS (SELECT FROM spares WHERE node_id = n.id OFFSET 0)"
# These two come last, since each is lifted for someone, and must hide no other obstacle then. No spare is booked.
OBSTACLE = f"""coalesce({GPU_OBSTACLE}, {RACK_OBSTACLE},
    CASE WHEN {BOOKED} THEN 'reserved' WHEN {SPARE} THEN 'spare' END)"""

# `domain.trays.is_nameless`, of a stored node `n`. Such a tray can be given by name, but no count chooses it.
NAMELESS = """(n.name LIKE '%-tray%'
    AND n.name = concat((SELECT name FROM devices WHERE id = n.rack_id), '-c' || n.chassis, '-tray', n.tray)
    AND NOT EXISTS (SELECT FROM gpus own JOIN ports ON ports.gpu_id = own.id WHERE own.node_id = n.id OFFSET 0))"""

GPU_STATE = f"""CASE WHEN a.committed THEN 'allocated' WHEN a.gpu_id IS NOT NULL THEN 'held'
    ELSE CASE coalesce({OBSTACLE}, '') WHEN '' THEN 'free'
        WHEN 'foreign_partition' THEN 'external' WHEN 'foreign_pkey' THEN 'external' ELSE 'unavailable' END END"""
