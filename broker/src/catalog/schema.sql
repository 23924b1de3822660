-- Arguments are AMQP field tables, without their length. `row_checksum` is in checksum.rs.
-- Converting an older catalog runs this script too, to add what is missing.

-- The last commit of the store whose changes the other tables hold. With no row, they hold none.
CREATE TABLE IF NOT EXISTS projection (
    id       INTEGER PRIMARY KEY CHECK (id = 1),
    applied  INTEGER NOT NULL,
    checksum INTEGER AS (row_checksum(id, applied)) STORED
) STRICT;

-- In a cluster: its members, as cluster/wire.rs encodes them.
CREATE TABLE IF NOT EXISTS members (
    id       INTEGER PRIMARY KEY CHECK (id = 1),
    encoded  BLOB NOT NULL,
    checksum INTEGER AS (row_checksum(id, encoded)) STORED
) STRICT;

CREATE TABLE IF NOT EXISTS vhosts (
    id                 INTEGER PRIMARY KEY AUTOINCREMENT,
    name               TEXT NOT NULL UNIQUE,
    default_queue_type TEXT,
    checksum           INTEGER AS (row_checksum(id, name, default_queue_type)) STORED
) STRICT;

-- Tags are joined by commas.
CREATE TABLE IF NOT EXISTS users (
    name              TEXT PRIMARY KEY,
    hashing_algorithm TEXT NOT NULL,
    password_hash     TEXT NOT NULL,
    tags              TEXT NOT NULL,
    checksum          INTEGER AS (row_checksum(name, hashing_algorithm, password_hash, tags)) STORED
) STRICT;

CREATE TABLE IF NOT EXISTS permissions (
    vhost_id  INTEGER NOT NULL REFERENCES vhosts ON DELETE CASCADE,
    user      TEXT NOT NULL REFERENCES users ON DELETE CASCADE,
    configure TEXT NOT NULL,
    write     TEXT NOT NULL,
    read      TEXT NOT NULL,
    checksum  INTEGER AS (row_checksum(vhost_id, user, configure, write, read)) STORED,
    PRIMARY KEY (vhost_id, user)
) STRICT;

CREATE TABLE IF NOT EXISTS policies (
    vhost_id   INTEGER NOT NULL REFERENCES vhosts ON DELETE CASCADE,
    name       TEXT NOT NULL,
    pattern    TEXT NOT NULL,
    apply_to   TEXT NOT NULL,
    priority   INTEGER NOT NULL,
    definition BLOB NOT NULL,
    checksum   INTEGER AS (row_checksum(vhost_id, name, pattern, apply_to, priority, definition)) STORED,
    PRIMARY KEY (vhost_id, name)
) STRICT;

-- Values are JSON. `definitions/parameter.rs` names the components.
CREATE TABLE IF NOT EXISTS parameters (
    vhost_id  INTEGER REFERENCES vhosts ON DELETE CASCADE,
    user      TEXT REFERENCES users ON DELETE CASCADE,
    component TEXT NOT NULL,
    name      TEXT NOT NULL,
    value     TEXT NOT NULL,
    checksum  INTEGER AS (row_checksum(vhost_id, user, component, name, value)) STORED
) STRICT;
CREATE UNIQUE INDEX IF NOT EXISTS parameters_by_key ON parameters (ifnull(vhost_id, 0), ifnull(user, ''), component, name);

CREATE TABLE IF NOT EXISTS exchanges (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    vhost_id    INTEGER NOT NULL REFERENCES vhosts ON DELETE CASCADE,
    name        TEXT NOT NULL,
    kind        TEXT NOT NULL,
    auto_delete INTEGER NOT NULL,
    internal    INTEGER NOT NULL,
    arguments   BLOB NOT NULL,
    checksum    INTEGER AS (row_checksum(id, vhost_id, name, kind, auto_delete, internal, arguments)) STORED,
    UNIQUE (vhost_id, name)
) STRICT;

-- A queue's id is also its id in the store. The store must drop it too, so it never goes by a cascade.
CREATE TABLE IF NOT EXISTS queues (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    vhost_id    INTEGER NOT NULL REFERENCES vhosts,
    name        TEXT NOT NULL,
    auto_delete INTEGER NOT NULL,
    arguments   BLOB NOT NULL,
    checksum    INTEGER AS (row_checksum(id, vhost_id, name, auto_delete, arguments)) STORED,
    UNIQUE (vhost_id, name)
) STRICT;

CREATE TABLE IF NOT EXISTS bindings (
    source_id   INTEGER NOT NULL REFERENCES exchanges ON DELETE CASCADE,
    queue_id    INTEGER REFERENCES queues ON DELETE CASCADE,
    exchange_id INTEGER REFERENCES exchanges ON DELETE CASCADE,
    key         BLOB NOT NULL,
    arguments   BLOB NOT NULL,
    checksum    INTEGER AS (row_checksum(source_id, queue_id, exchange_id, key, arguments)) STORED,
    CHECK ((queue_id IS NULL) <> (exchange_id IS NULL))
) STRICT;

CREATE INDEX IF NOT EXISTS bindings_by_source ON bindings (source_id, key, queue_id, exchange_id, arguments);
CREATE INDEX IF NOT EXISTS bindings_by_queue ON bindings (queue_id) WHERE queue_id IS NOT NULL;
CREATE INDEX IF NOT EXISTS bindings_by_exchange ON bindings (exchange_id) WHERE exchange_id IS NOT NULL;
