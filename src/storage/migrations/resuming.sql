-- The conversations that `/new` or `/resume` has ended. Each is the entries of a session from `first_seq` to before `end_seq`.
CREATE TABLE ended_conversations (
    id             INTEGER PRIMARY KEY AUTOINCREMENT,
    session        INTEGER NOT NULL REFERENCES sessions,
    scope          TEXT NOT NULL,  -- The one that the session had then.
    first_seq      INTEGER NOT NULL,
    end_seq        INTEGER NOT NULL,
    digest         TEXT,           -- These three are as in `sessions`.
    summarized     INTEGER NOT NULL,
    digest_outside INTEGER NOT NULL
);
CREATE INDEX ended_in_session ON ended_conversations (session, id);
CREATE INDEX ended_in_scope ON ended_conversations (scope, id);

-- The entries that `/resume` has copied to the start of a conversation in `session`.
CREATE TABLE copies (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    session      INTEGER NOT NULL REFERENCES sessions,
    first_seq    INTEGER NOT NULL,
    end_seq      INTEGER NOT NULL,
    source       INTEGER NOT NULL,  -- The session that they are from.
    source_first INTEGER NOT NULL,
    source_end   INTEGER NOT NULL   -- The originals from here on have been taken back, or are no longer in the copy.
);
CREATE INDEX copies_in_session ON copies (session);
CREATE INDEX copies_of_source ON copies (source);
