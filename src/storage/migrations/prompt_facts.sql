-- Where each fact stands in a session's prompts. The words are read from `memories` for every step.
CREATE TABLE prompt_facts (
    session      INTEGER NOT NULL REFERENCES sessions,
    space        INTEGER NOT NULL REFERENCES spaces,
    key          TEXT NOT NULL,
    window_start INTEGER NOT NULL,  -- the row holds while the session's window starts here
    seq          INTEGER NOT NULL,  -- the transcript's entry that it follows; at `window_start`, the system text
    needs_pin    INTEGER NOT NULL,  -- it is there only while it is pinned
    PRIMARY KEY (session, space, key)
) WITHOUT ROWID;
