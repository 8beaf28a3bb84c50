-- Each body is JSON. The other columns are copies of what is searched by.
-- An owner is the name of the server that holds the row, and is null when none does.

CREATE TABLE work (
    id TEXT PRIMARY KEY,
    session TEXT,
    owner TEXT,
    ended_at INTEGER,
    foreground INTEGER NOT NULL,
    log_bytes INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX work_by_end ON work (ended_at, log_bytes);
CREATE INDEX work_by_session ON work (session, ended_at);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    parent TEXT,
    directory TEXT NOT NULL,
    updated INTEGER NOT NULL,
    owner TEXT,
    body TEXT NOT NULL
) STRICT;
CREATE INDEX sessions_by_update ON sessions (updated, id);
CREATE INDEX sessions_by_directory ON sessions (directory, updated, id);
CREATE INDEX sessions_by_parent ON sessions (parent) WHERE parent IS NOT NULL;
CREATE INDEX sessions_by_owner ON sessions (owner) WHERE owner IS NOT NULL;

-- A session's inbox and instructions, which can be large and seldom change.
CREATE TABLE bulk (
    session TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE agent_files (
    path TEXT PRIMARY KEY,
    session TEXT NOT NULL,
    bytes INTEGER NOT NULL
) STRICT;

CREATE TABLE messages (
    position INTEGER PRIMARY KEY,
    session TEXT NOT NULL,
    id TEXT NOT NULL,
    kind TEXT NOT NULL,
    -- The agent's own timestamp for a prompt.
    anchor INTEGER,
    body TEXT NOT NULL,
    UNIQUE (session, id)
) STRICT;
CREATE INDEX messages_by_session ON messages (session);

-- What can be fetched again, such as an agent's models.
CREATE TABLE cache (
    key TEXT PRIMARY KEY,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE journal (
    session TEXT NOT NULL,
    seq INTEGER NOT NULL,
    time INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (session, seq)
) STRICT;
