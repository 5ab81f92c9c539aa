-- The keys of entries that have changed in the catalogue, and not yet in the memory's backend.
CREATE TABLE memory_writes (
    space    INTEGER NOT NULL REFERENCES spaces,
    key      TEXT NOT NULL,
    revision INTEGER NOT NULL,  -- the space's, at the latest change
    PRIMARY KEY (space, key)
) WITHOUT ROWID;

-- The `/memory` commands that are accepted and not yet answered.
CREATE TABLE memory_commands (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    session   INTEGER NOT NULL REFERENCES sessions,
    scope     TEXT NOT NULL,
    reply_to  TEXT,
    arguments TEXT NOT NULL,
    answer    TEXT  -- JSON, once the command has been carried out
);
