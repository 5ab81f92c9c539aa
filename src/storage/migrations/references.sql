-- Every column that names a session, a task or a space gets a foreign key, and an index to check it by. The one
-- exception is `requests.session`, because an answer is kept for longer than its one-off session.

-- The chat that hears of a task's troubles, and the one that it writes to. They repeat what its `body` says.
ALTER TABLE tasks ADD COLUMN home INTEGER;
ALTER TABLE tasks ADD COLUMN audience INTEGER;

-- Only SQLite:
UPDATE tasks SET home = body ->> 'home', audience = body ->> 'audience' WHERE json_valid(body);
-- Only PostgreSQL:
UPDATE tasks SET home = CAST(substring(body FROM '"home":(\d+)') AS BIGINT),
    audience = CAST(substring(body FROM '"audience":(\d+)') AS BIGINT);
-- Both:

-- A session that was deleted while something still named it comes back empty, with no scope.
INSERT INTO sessions (id, agent, account, chat, thread, scope, shard, active_at)
SELECT id, 'main', '@deleted', CAST(id AS TEXT), '', '', 1, 0 FROM (
    SELECT session AS id FROM pairings
    UNION SELECT session FROM inbox
    UNION SELECT session FROM transcript
    UNION SELECT session FROM compactions
    UNION SELECT session FROM recalls
    UNION SELECT session FROM effects
    UNION SELECT session FROM invocations
    UNION SELECT session FROM grants
    UNION SELECT session FROM deliveries
    UNION SELECT session FROM posts
    UNION SELECT session FROM allowances
    UNION SELECT parent FROM tasks
    UNION SELECT worker FROM tasks
    UNION SELECT payer FROM tasks
    UNION SELECT home FROM tasks
    UNION SELECT audience FROM tasks
) AS named WHERE id IS NOT NULL AND NOT EXISTS (SELECT 1 FROM sessions WHERE id = named.id);

CREATE INDEX pairings_of_session ON pairings (session);
CREATE INDEX effects_of_session ON effects (session);
DROP INDEX deliveries_of_session;
CREATE INDEX deliveries_of_session ON deliveries (session, parked, lane, id);
CREATE INDEX tasks_of_parent ON tasks (parent);
CREATE INDEX tasks_of_payer ON tasks (payer);
CREATE INDEX tasks_of_home ON tasks (home);
CREATE INDEX tasks_of_audience ON tasks (audience);

-- Only PostgreSQL:
ALTER TABLE pairings ADD FOREIGN KEY (session) REFERENCES sessions;
ALTER TABLE inbox ADD FOREIGN KEY (session) REFERENCES sessions;
ALTER TABLE transcript ADD FOREIGN KEY (session) REFERENCES sessions;
ALTER TABLE compactions ADD FOREIGN KEY (session) REFERENCES sessions;
ALTER TABLE recalls ADD FOREIGN KEY (session) REFERENCES sessions;
ALTER TABLE effects ADD FOREIGN KEY (session) REFERENCES sessions;
ALTER TABLE invocations ADD FOREIGN KEY (session) REFERENCES sessions;
ALTER TABLE grants ADD FOREIGN KEY (session) REFERENCES sessions;
ALTER TABLE deliveries ADD FOREIGN KEY (session) REFERENCES sessions;
ALTER TABLE posts ADD FOREIGN KEY (session) REFERENCES sessions;
ALTER TABLE allowances ADD FOREIGN KEY (session) REFERENCES sessions;
ALTER TABLE tasks ADD FOREIGN KEY (parent) REFERENCES sessions;
ALTER TABLE tasks ADD FOREIGN KEY (worker) REFERENCES sessions;
ALTER TABLE tasks ADD FOREIGN KEY (payer) REFERENCES sessions;
ALTER TABLE runs ADD FOREIGN KEY (task) REFERENCES tasks;
ALTER TABLE memories ADD FOREIGN KEY (space) REFERENCES spaces;
ALTER TABLE removals ADD FOREIGN KEY (space) REFERENCES spaces;
ALTER TABLE recalls ADD FOREIGN KEY (space) REFERENCES spaces;
ALTER TABLE mirrors ADD FOREIGN KEY (space) REFERENCES spaces;
ALTER TABLE tasks ADD FOREIGN KEY (home) REFERENCES sessions;
ALTER TABLE tasks ADD FOREIGN KEY (audience) REFERENCES sessions;

-- Only SQLite:
-- It cannot add a key to a table. A key changes no stored row, so its manual allows editing the table's definition
-- (lang_altertable.html, section 8), which spares a copy of the whole store. Each edit replaces `COLUMN INTEGER`.
PRAGMA writable_schema = ON;
UPDATE sqlite_schema SET sql = substr(sql, 1, instr(sql, char(10) || '    session ') - 1)
    || char(10) || '    session INTEGER REFERENCES sessions'
    || substr(ltrim(substr(sql, instr(sql, char(10) || '    session ') + 13)), 8)
WHERE name IN ('pairings', 'inbox', 'transcript', 'compactions', 'recalls', 'effects', 'invocations', 'grants', 'deliveries', 'posts', 'allowances');
UPDATE sqlite_schema SET sql = substr(sql, 1, instr(sql, char(10) || '    parent ') - 1)
    || char(10) || '    parent INTEGER REFERENCES sessions'
    || substr(ltrim(substr(sql, instr(sql, char(10) || '    parent ') + 12)), 8)
WHERE name IN ('tasks');
UPDATE sqlite_schema SET sql = substr(sql, 1, instr(sql, char(10) || '    worker ') - 1)
    || char(10) || '    worker INTEGER REFERENCES sessions'
    || substr(ltrim(substr(sql, instr(sql, char(10) || '    worker ') + 12)), 8)
WHERE name IN ('tasks');
UPDATE sqlite_schema SET sql = substr(sql, 1, instr(sql, char(10) || '    payer ') - 1)
    || char(10) || '    payer INTEGER REFERENCES sessions'
    || substr(ltrim(substr(sql, instr(sql, char(10) || '    payer ') + 11)), 8)
WHERE name IN ('tasks');
UPDATE sqlite_schema SET sql = substr(sql, 1, instr(sql, char(10) || '    task ') - 1)
    || char(10) || '    task INTEGER REFERENCES tasks'
    || substr(ltrim(substr(sql, instr(sql, char(10) || '    task ') + 10)), 8)
WHERE name IN ('runs');
UPDATE sqlite_schema SET sql = substr(sql, 1, instr(sql, char(10) || '    space ') - 1)
    || char(10) || '    space INTEGER REFERENCES spaces'
    || substr(ltrim(substr(sql, instr(sql, char(10) || '    space ') + 11)), 8)
WHERE name IN ('memories', 'removals', 'recalls', 'mirrors');
UPDATE sqlite_schema SET sql = replace(sql, 'home INTEGER, audience INTEGER',
    'home INTEGER REFERENCES sessions, audience INTEGER REFERENCES sessions')
WHERE name = 'tasks';
PRAGMA writable_schema = RESET;
