-- What a run sent to its chat. Only a task's latest is kept, for its next run to read.
ALTER TABLE runs ADD COLUMN report TEXT;
-- Whether the run had untrusted text in view. Until that is known, it counts as having had some.
ALTER TABLE runs ADD COLUMN outside INTEGER NOT NULL DEFAULT 1;
