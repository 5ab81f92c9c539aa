-- What people wrote among themselves in an allowed group, until the assistant is next addressed there.
CREATE TABLE overheard (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    account    TEXT NOT NULL,
    scope      TEXT NOT NULL,
    thread     TEXT NOT NULL,     -- The thread that it is in, or that it begins.
    place      TEXT NOT NULL,     -- Where it is seen: the same, or empty if it begins its thread.
    message_id TEXT,
    since      INTEGER NOT NULL,
    sent_at    INTEGER NOT NULL,  -- By the platform's clock, where that is known.
    author     TEXT NOT NULL,
    name       TEXT NOT NULL,
    forwarded  INTEGER NOT NULL,
    text       TEXT NOT NULL
);
CREATE INDEX overheard_in_group ON overheard (scope, id);
