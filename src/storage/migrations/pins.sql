-- A pinned fact is in every prompt of its scope, however many others there are.
ALTER TABLE memories ADD COLUMN pinned INTEGER NOT NULL DEFAULT 0;
CREATE INDEX memories_pinned ON memories (space, seq) WHERE pinned = 1;

-- The files that a forget or a delete has yet to reach.
CREATE TABLE file_erasures (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    scope    TEXT NOT NULL,
    received TEXT  -- a received file's path from the home folder, or NULL for the copies that migrations have made
);
