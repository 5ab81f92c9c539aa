-- A pinned fact is in every prompt of its scope, however many others there are.
ALTER TABLE memories ADD COLUMN pinned INTEGER NOT NULL DEFAULT 0;
CREATE INDEX memories_pinned ON memories (space, seq) WHERE pinned = 1;
