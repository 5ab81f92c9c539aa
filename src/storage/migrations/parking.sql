-- Events, timers and tasks that failed by themselves, until the owner retries or discards them.
CREATE TABLE parked (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    kind    TEXT NOT NULL,
    key     TEXT NOT NULL,               -- the event's key, the timer's alarm or the task's id
    session INTEGER REFERENCES sessions, -- the chat that it concerns
    since   INTEGER NOT NULL,
    retry   INTEGER NOT NULL DEFAULT 0,  -- an event that the daemon is to take in again
    cause   TEXT NOT NULL,
    body    TEXT NOT NULL,               -- JSON of an event, and otherwise empty
    UNIQUE (kind, key)
);
CREATE INDEX parked_of_session ON parked (session);

ALTER TABLE tasks ADD COLUMN parked INTEGER NOT NULL DEFAULT 0;
