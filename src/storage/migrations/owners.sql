-- The ids that have, or had, an owner's rights. A row gives no rights: it says whose memory an id with them reaches.
CREATE TABLE owners (
    account     TEXT NOT NULL,
    id          TEXT NOT NULL,
    is_first    INTEGER NOT NULL,  -- on its account, and so one person with the terminal
    same_as     TEXT,              -- the id that it was paired as one person with
    has_written INTEGER NOT NULL,
    person      TEXT,              -- who it is, while it has the rights
    PRIMARY KEY (account, id)
) WITHOUT ROWID;
