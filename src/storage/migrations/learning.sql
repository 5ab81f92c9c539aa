-- The ids of forgotten entries, so that none is learnt again.
CREATE TABLE forgotten (
    id    INTEGER PRIMARY KEY AUTOINCREMENT,
    scope TEXT NOT NULL,
    key   TEXT NOT NULL
);
CREATE INDEX forgotten_of_scope ON forgotten (scope, id);

-- The parts of transcripts that have not been learnt from yet.
CREATE TABLE stretches (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    session      INTEGER NOT NULL REFERENCES sessions,
    scope        TEXT NOT NULL,
    person       TEXT NOT NULL,               -- who spoke last, and is charged
    last_forget  INTEGER NOT NULL,            -- the scope's, when it began; a later one voids it
    first_seq    INTEGER NOT NULL,
    end_seq      INTEGER NOT NULL,
    since        INTEGER NOT NULL,            -- its last step
    is_open      INTEGER NOT NULL DEFAULT 1,  -- the session's next step joins it
    is_compacted INTEGER NOT NULL DEFAULT 0,
    messages     INTEGER NOT NULL DEFAULT 0,  -- what people wrote themselves, and its size
    bytes        INTEGER NOT NULL DEFAULT 0,
    calls        INTEGER NOT NULL DEFAULT 0,  -- of its last turn, or else of its first hard errand and since
    billed       INTEGER NOT NULL DEFAULT 0,  -- the tokens of its steps
    spent        INTEGER NOT NULL DEFAULT 0,  -- the tokens that attempts to read it may have used
    attempts     INTEGER NOT NULL DEFAULT 0,
    due_at       INTEGER,
    epoch        INTEGER
);
CREATE INDEX stretches_of_session ON stretches (session);
CREATE INDEX stretches_due ON stretches (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX stretches_claimed ON stretches (epoch) WHERE epoch IS NOT NULL;

-- What reading a stretch has changed or proposed.
CREATE TABLE learnt (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    lesson  INTEGER NOT NULL,  -- the id that the stretch had
    session INTEGER NOT NULL REFERENCES sessions,
    scope   TEXT NOT NULL,
    since   INTEGER NOT NULL,
    kind    TEXT NOT NULL,     -- saved, retired, proposed or accepted
    key     TEXT NOT NULL,     -- a fact's id, or a skill's name
    text    TEXT NOT NULL,     -- a retired fact, or a skill's file
    details TEXT               -- JSON: the rest of a retired fact
);
CREATE INDEX learnt_of_scope ON learnt (scope, lesson);
CREATE INDEX learnt_of_session ON learnt (session);
