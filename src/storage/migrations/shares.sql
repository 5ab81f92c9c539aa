-- Whom a queued row is for, so that nobody takes every slot. It is empty for our own notices.
ALTER TABLE sessions ADD COLUMN person TEXT NOT NULL DEFAULT '';
ALTER TABLE deliveries ADD COLUMN person TEXT NOT NULL DEFAULT '';
ALTER TABLE compactions ADD COLUMN person TEXT NOT NULL DEFAULT '';
UPDATE sessions SET person = COALESCE((SELECT MIN(person) FROM inbox WHERE session = sessions.id), '')
WHERE due_at IS NOT NULL OR epoch IS NOT NULL;

-- What a running slice's model call may cost. The daily caps count it until the slice commits.
ALTER TABLE sessions ADD COLUMN reserved_tokens INTEGER NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN reserved_cost INTEGER NOT NULL DEFAULT 0;
DROP INDEX sessions_claimed;
CREATE INDEX sessions_claimed ON sessions (epoch, person, reserved_tokens, reserved_cost) WHERE epoch IS NOT NULL;

-- Someone stopped it while a part was being sent. No further part is.
ALTER TABLE deliveries ADD COLUMN stopped INTEGER NOT NULL DEFAULT 0;
