-- The files that a forget or a delete has yet to reach.
CREATE TABLE file_erasures (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    scope    TEXT NOT NULL,
    received TEXT  -- a received file's path from the home folder, or NULL for the copies that migrations have made
);
