-- The files that came to a session, so that deleting it finds those which its transcript no longer shows.
CREATE TABLE received_files (
    session INTEGER NOT NULL REFERENCES sessions,
    name    TEXT NOT NULL,  -- In the folder `received`.
    PRIMARY KEY (session, name)
);
