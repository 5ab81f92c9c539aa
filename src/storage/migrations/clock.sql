-- At most one row: how far the clock is believed. `leaps.rs` describes its body.
CREATE TABLE clock (
    id   INTEGER PRIMARY KEY,
    body TEXT NOT NULL
);

-- The members who have tasks in a scope where the config no longer admits them.
CREATE TABLE shut_out (
    person TEXT NOT NULL,
    scope  TEXT NOT NULL,
    PRIMARY KEY (person, scope)
) WITHOUT ROWID;
