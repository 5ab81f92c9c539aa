-- Times are milliseconds since the Unix epoch, flags are 0 or 1, and `body` columns hold JSON.
--
-- Sessions, effects and deliveries are queues of one shape. A row with `due_at` waits to be claimed. A claim clears
-- that, counts itself in `claims`, and stamps the row with its node's `epoch`. Only that epoch can finish the row.
-- When a node is gone, its rows are found by their stamp and recovered.

-- A running process. Each start takes a new epoch.
CREATE TABLE nodes (
    epoch       INTEGER PRIMARY KEY AUTOINCREMENT,
    name        TEXT NOT NULL,
    guest       INTEGER NOT NULL,  -- it serves a terminal only
    gateway     TEXT,              -- JSON: where it listens, or why it does not
    started_at  INTEGER NOT NULL,
    lease_until INTEGER NOT NULL   -- by the database's clock
);

CREATE TABLE shards (
    id    INTEGER PRIMARY KEY,
    owner INTEGER
);

-- A channel account, which one node at a time listens to and sends through.
CREATE TABLE accounts (
    name     TEXT PRIMARY KEY,
    holder   INTEGER,
    cursor   TEXT,
    identity TEXT,
    trouble  TEXT
) WITHOUT ROWID;

-- Keys of events that were accepted, and of notices that are given only once.
CREATE TABLE seen (
    key TEXT PRIMARY KEY,
    at  INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX seen_age ON seen (at);

-- At most one row: the latest restore from a backup.
CREATE TABLE restored (
    id         INTEGER PRIMARY KEY,
    taken_at   INTEGER NOT NULL,
    at         INTEGER NOT NULL,
    resumed_at INTEGER
);

CREATE TABLE people (
    account TEXT NOT NULL,
    id      TEXT NOT NULL,
    name    TEXT NOT NULL,
    role    TEXT NOT NULL,
    at      INTEGER NOT NULL,
    PRIMARY KEY (account, id)
) WITHOUT ROWID;

CREATE TABLE pairings (
    account TEXT NOT NULL,
    id      TEXT NOT NULL,
    name    TEXT NOT NULL,
    code    TEXT NOT NULL,
    session INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    PRIMARY KEY (account, id)
) WITHOUT ROWID;

-- The owner's browsers and programs. Tokens and codes are kept as hashes.
CREATE TABLE devices (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    name      TEXT NOT NULL,
    token     TEXT NOT NULL UNIQUE,
    paired_at INTEGER NOT NULL,
    seen_at   INTEGER NOT NULL
);

CREATE TABLE invitations (
    linked TEXT PRIMARY KEY,
    typed  TEXT NOT NULL,
    at     INTEGER NOT NULL
) WITHOUT ROWID;

-- A group that the platform gave a new id keeps the rights and the scope of its first one.
CREATE TABLE moves (
    account TEXT NOT NULL,
    chat    TEXT NOT NULL,
    origin  TEXT NOT NULL,
    PRIMARY KEY (account, chat)
) WITHOUT ROWID;

CREATE TABLE sessions (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    agent           TEXT NOT NULL,
    account         TEXT NOT NULL,
    chat            TEXT NOT NULL,
    thread          TEXT NOT NULL,
    peer            TEXT,                        -- in a private chat, the other side's id
    scope           TEXT NOT NULL,
    shard           INTEGER NOT NULL,
    active_at       INTEGER NOT NULL,
    model           TEXT,                        -- chosen with /model
    thinking        TEXT,                        -- chosen with /think
    instructions    TEXT,                        -- the system messages of a client of the API
    version         INTEGER NOT NULL DEFAULT 0,
    stopped_version INTEGER NOT NULL DEFAULT 0,  -- work that was claimed before this version is void
    turn            TEXT,                        -- JSON, while a turn waits for its calls
    next_seq        INTEGER NOT NULL DEFAULT 0,
    bytes           INTEGER NOT NULL DEFAULT 0,  -- of the whole transcript
    fresh_from      INTEGER NOT NULL DEFAULT 0,  -- the first entry after the last /new
    context_start   INTEGER NOT NULL DEFAULT 0,
    summary         TEXT,                        -- stands in for what lies before the context
    summary_outside INTEGER NOT NULL DEFAULT 0,
    digest          TEXT,                        -- the part of the summary that a model wrote
    summarized      INTEGER NOT NULL DEFAULT 0,  -- it tells of the entries before this one
    compact_after   INTEGER NOT NULL DEFAULT 0,  -- the end of a rest, after compactions failed
    filed           INTEGER NOT NULL DEFAULT 0,  -- the entries before this one can be searched
    lane            INTEGER NOT NULL DEFAULT 0,
    due_at          INTEGER,
    epoch           INTEGER,
    claims          INTEGER NOT NULL DEFAULT 0,
    last_input      INTEGER NOT NULL DEFAULT 0,  -- the newest that the claimed slice may read
    failures        INTEGER NOT NULL DEFAULT 0,  -- model calls that failed in a row
    broken_streams  INTEGER NOT NULL DEFAULT 0,  -- those of them that had begun to answer
    quiet_until     INTEGER NOT NULL DEFAULT 0,  -- the platform's pace allows no send before this
    last_sent       TEXT,                        -- the platform's id of our latest message, to read the chat back from
    draft           TEXT,                        -- JSON, while a draft stands in the chat as a message
    UNIQUE (account, chat, thread, agent)
);
CREATE INDEX sessions_due ON sessions (lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX sessions_claimed ON sessions (epoch) WHERE epoch IS NOT NULL;
CREATE INDEX sessions_of_owner ON sessions (account) WHERE scope = 'owner';
CREATE INDEX sessions_of_scope ON sessions (scope, agent);
CREATE INDEX sessions_unfiled ON sessions (scope, agent) WHERE filed < next_seq;
CREATE INDEX sessions_of_tasks ON sessions (account, id) WHERE account = 'task';
CREATE INDEX sessions_in_browser ON sessions (account, active_at) WHERE account = '@browser';

CREATE TABLE inbox (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    session   INTEGER NOT NULL,
    state     TEXT NOT NULL,
    since     INTEGER NOT NULL,
    person    TEXT NOT NULL,
    is_result INTEGER NOT NULL,
    source    INTEGER,  -- of an event: the call that subscribed to it, or 0 for a webhook
    enclosed  TEXT,  -- JSON, if files came with it or more messages may follow
    cause     TEXT,
    body      TEXT NOT NULL
);
CREATE INDEX inbox_of_session ON inbox (session, state, id);
CREATE INDEX inbox_parked ON inbox (state, id) WHERE state = 'parked';

CREATE TABLE transcript (
    session INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    kind    TEXT NOT NULL,
    person  TEXT NOT NULL,
    outside INTEGER NOT NULL,
    steered INTEGER NOT NULL DEFAULT 0,  -- a reply that was written with outside content in view
    start   INTEGER NOT NULL,  -- the bytes before it, so that a context is sized without being read
    at      INTEGER NOT NULL,
    body    TEXT NOT NULL,
    PRIMARY KEY (session, seq)
) WITHOUT ROWID;
CREATE INDEX transcript_outside ON transcript (session, seq) WHERE outside = 1;

CREATE TABLE compactions (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    session  INTEGER NOT NULL UNIQUE,
    target   INTEGER NOT NULL,            -- where the context will start
    asked    INTEGER NOT NULL DEFAULT 0,  -- someone waits to hear how it went
    failures INTEGER NOT NULL DEFAULT 0,
    due_at   INTEGER,
    epoch    INTEGER
);

-- What one agent remembers in one scope. Each change of it takes the next revision as its `seq`.
CREATE TABLE spaces (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    agent      TEXT NOT NULL,
    scope      TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    revision   INTEGER NOT NULL DEFAULT 0,
    UNIQUE (agent, scope)
);

CREATE TABLE memories (
    space        INTEGER NOT NULL,
    seq          INTEGER NOT NULL,
    key          TEXT NOT NULL,
    kind         TEXT NOT NULL,
    conversation TEXT NOT NULL,
    at           INTEGER NOT NULL,
    outside      INTEGER NOT NULL,
    source       TEXT,  -- JSON: what it was made from
    file         TEXT,  -- the file that it mirrors
    text         TEXT NOT NULL,
    PRIMARY KEY (space, seq)
);
CREATE UNIQUE INDEX memories_by_key ON memories (space, key);
CREATE INDEX memories_by_kind ON memories (space, kind, seq);
CREATE INDEX memories_by_file ON memories (space, file) WHERE file IS NOT NULL;

-- For the indexes: the entry that was added as `target` is gone.
CREATE TABLE removals (
    space  INTEGER NOT NULL,
    seq    INTEGER NOT NULL,
    target INTEGER NOT NULL,
    PRIMARY KEY (space, seq)
) WITHOUT ROWID;

-- The turns in which an entry was shown, for forgetting it there too.
CREATE TABLE recalls (
    space   INTEGER NOT NULL,
    key     TEXT NOT NULL,
    session INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    PRIMARY KEY (space, key, session, seq)
) WITHOUT ROWID;
CREATE INDEX recalls_of_session ON recalls (session);

CREATE TABLE mirrors (
    space INTEGER NOT NULL,
    file  TEXT NOT NULL,
    stamp TEXT NOT NULL,  -- its size and time when it was read
    PRIMARY KEY (space, file)
) WITHOUT ROWID;

-- At most one row.
CREATE TABLE memory_backend (
    id   INTEGER PRIMARY KEY,
    name TEXT NOT NULL
);

-- What `import` has brought in, so that it comes only once, even if the person has changed or removed it since.
CREATE TABLE imports (
    key  TEXT PRIMARY KEY,
    mark INTEGER NOT NULL  -- for what changes at its source: its time then
) WITHOUT ROWID;

-- Text that is too long for a prompt.
CREATE TABLE blobs (
    name    TEXT PRIMARY KEY,
    scope   TEXT NOT NULL,
    outside INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    text    TEXT NOT NULL
);
CREATE INDEX blobs_age ON blobs (at);

-- Tool calls. The finished ones are the audit log.
CREATE TABLE effects (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    session     INTEGER NOT NULL,
    seq         INTEGER NOT NULL,  -- the reply that asked for it
    position    INTEGER NOT NULL,  -- among that reply's calls
    person      TEXT NOT NULL,
    tool        TEXT NOT NULL,
    fingerprint INTEGER NOT NULL,
    read_only   INTEGER NOT NULL,
    repeatable  INTEGER NOT NULL,
    state       TEXT NOT NULL,
    since       INTEGER NOT NULL,
    open        INTEGER NOT NULL DEFAULT 1,
    report      TEXT,              -- the inbox state that its result will have
    rule        TEXT,              -- the policy's last decision
    level       TEXT,
    approved_by TEXT,
    checked     INTEGER NOT NULL DEFAULT 0,  -- someone has dealt with its unknown outcome
    lane        INTEGER NOT NULL,
    due_at      INTEGER,
    epoch       INTEGER,
    claims      INTEGER NOT NULL DEFAULT 0,
    summary     TEXT NOT NULL,
    question    TEXT,              -- JSON, once it has asked for approval
    body        TEXT NOT NULL
);
CREATE INDEX effects_due ON effects (lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX effects_claimed ON effects (epoch) WHERE epoch IS NOT NULL;
CREATE INDEX effects_open ON effects (session, id) WHERE open = 1;
CREATE INDEX effects_oldest ON effects (since) WHERE open = 1;
CREATE INDEX effects_awaiting ON effects (since) WHERE open = 1 AND state = 'awaiting';
CREATE INDEX effects_unknown ON effects (session, fingerprint) WHERE state = 'unknown' AND checked = 0;
CREATE INDEX effects_age ON effects (since) WHERE open = 0;

-- Calls that were sent to a RAP server. A subscription outlives its call's row, so it has all that it needs here.
CREATE TABLE invocations (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    key          TEXT NOT NULL UNIQUE,  -- the hash of the token in its callback address
    server       TEXT NOT NULL,
    thread       TEXT NOT NULL,         -- what servers know the conversation by, until /new
    session      INTEGER NOT NULL,
    effect       INTEGER NOT NULL,
    state        TEXT NOT NULL,
    since        INTEGER NOT NULL,
    tool         TEXT NOT NULL,
    person       TEXT NOT NULL,
    role         TEXT NOT NULL,
    output_limit INTEGER NOT NULL,
    adopted      INTEGER NOT NULL DEFAULT 0,  -- from a worker whose run ended while it was overdue
    had_final    INTEGER NOT NULL DEFAULT 0,  -- its last event has come, perhaps before its result
    paced_until  INTEGER NOT NULL DEFAULT 0,  -- each event moves this on, and waits if it is too far ahead
    choice       TEXT                         -- JSON, while its server waits for the person to choose
);
CREATE INDEX invocations_of_session ON invocations (session, state);
CREATE INDEX invocations_waiting ON invocations (effect) WHERE state = 'waiting';
CREATE INDEX invocations_of_members ON invocations (person) WHERE state IN ('overdue', 'subscribed') AND person <> 'owner';
CREATE INDEX invocations_age ON invocations (since) WHERE state NOT IN ('waiting', 'subscribed');

-- What a RAP server is to be told, once.
CREATE TABLE notifications (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    server TEXT NOT NULL,
    at     INTEGER NOT NULL,
    body   TEXT NOT NULL
);

-- With neither a session nor a skill, a grant holds in its whole scope.
CREATE TABLE grants (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    scope      TEXT NOT NULL,
    session    INTEGER,
    skill      TEXT,
    person     TEXT,  -- the member who gave it, and for whom alone it holds
    capability TEXT NOT NULL,
    at         INTEGER NOT NULL
);
CREATE INDEX grants_of_holder ON grants (session, scope);

-- Messages on their way out. Only one of a session's is ever due, and answers go first; a sent one is deleted.
CREATE TABLE deliveries (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    session     INTEGER NOT NULL,
    account     TEXT NOT NULL,
    since       INTEGER NOT NULL,
    is_draft    INTEGER NOT NULL DEFAULT 0,  -- whatever comes next replaces it, unless it is on its way
    chunks_sent INTEGER NOT NULL DEFAULT 0,
    maybe_sent  INTEGER NOT NULL DEFAULT 0,  -- the next chunk may have arrived already
    failures    INTEGER NOT NULL DEFAULT 0,
    parked      INTEGER NOT NULL DEFAULT 0,
    cause       TEXT,
    run         INTEGER,                     -- the run of a task that it is the message of
    lane        INTEGER NOT NULL DEFAULT 0,  -- 1 if nobody is waiting for it, and 2 while quiet hours hold it
    due_at      INTEGER,
    epoch       INTEGER,
    claims      INTEGER NOT NULL DEFAULT 0,
    body        TEXT NOT NULL
);
CREATE INDEX deliveries_due ON deliveries (account, lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_of_session ON deliveries (session, lane, id) WHERE parked = 0;
CREATE INDEX deliveries_on_their_way ON deliveries (session) WHERE due_at IS NOT NULL OR epoch IS NOT NULL;
CREATE INDEX deliveries_parked ON deliveries (id) WHERE parked = 1;
CREATE INDEX deliveries_of_run ON deliveries (run) WHERE run IS NOT NULL;

-- Requests to the API, each with its answer so far.
CREATE TABLE requests (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    session     INTEGER NOT NULL,
    device      INTEGER NOT NULL,
    key         TEXT,                        -- its Idempotency-Key
    fingerprint TEXT NOT NULL,
    state       TEXT NOT NULL,
    at          INTEGER NOT NULL,
    expires_at  INTEGER,                     -- once it has ended
    version     INTEGER NOT NULL DEFAULT 0,  -- the session's, when the text last grew
    input       INTEGER NOT NULL DEFAULT 0,
    cached      INTEGER NOT NULL DEFAULT 0,
    output      INTEGER NOT NULL DEFAULT 0,
    pending     TEXT,                        -- JSON, until it is its turn
    text        TEXT NOT NULL DEFAULT ''
);
CREATE UNIQUE INDEX requests_by_key ON requests (device, key) WHERE key IS NOT NULL;
CREATE INDEX requests_open ON requests (session, id) WHERE expires_at IS NULL;
CREATE INDEX requests_age ON requests (expires_at) WHERE expires_at IS NOT NULL;

-- How many events a webhook has let in on its latest day.
CREATE TABLE hooks (
    name   TEXT PRIMARY KEY,
    day    TEXT NOT NULL,
    events INTEGER NOT NULL
) WITHOUT ROWID;

-- The web app's chats, as its pages show them.
CREATE TABLE posts (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    chat    TEXT NOT NULL,
    session INTEGER NOT NULL,
    seq     INTEGER NOT NULL,  -- the entries that the transcript had by then
    at      INTEGER NOT NULL,
    effect  INTEGER,           -- the call whose end it marks
    text    TEXT NOT NULL,
    body    TEXT NOT NULL
);
CREATE INDEX posts_of_chat ON posts (chat, id);
CREATE INDEX posts_of_session ON posts (session, id);

-- Jobs, sub-agents and missions. `body` is the task; the columns before it are for finding one.
CREATE TABLE tasks (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    kind   TEXT NOT NULL,
    scope  TEXT NOT NULL,
    person TEXT NOT NULL,
    parent INTEGER NOT NULL,
    worker INTEGER,
    payer  INTEGER NOT NULL,
    ended  INTEGER NOT NULL,
    since  INTEGER NOT NULL,            -- its last change
    steps  INTEGER NOT NULL DEFAULT 0,  -- the model calls that its run has left
    body   TEXT NOT NULL
);
CREATE INDEX tasks_of_scope ON tasks (scope, ended, id);
CREATE INDEX tasks_of_kind ON tasks (kind, ended, id);
CREATE INDEX tasks_of_person ON tasks (person) WHERE ended = 0;
CREATE INDEX tasks_of_members ON tasks (person, scope) WHERE ended = 0 AND person <> 'owner';
CREATE INDEX tasks_of_worker ON tasks (worker) WHERE worker IS NOT NULL;
CREATE INDEX tasks_children ON tasks (parent) WHERE kind = 'child' AND ended = 0;
CREATE INDEX tasks_age ON tasks (since) WHERE ended = 1;

CREATE TABLE runs (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    task       INTEGER NOT NULL,
    due_at     INTEGER NOT NULL,
    times      INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    ended_at   INTEGER,
    outcome    TEXT NOT NULL,
    tokens     INTEGER NOT NULL DEFAULT 0,
    arrival    TEXT,
    refused    TEXT,  -- JSON
    detail     TEXT NOT NULL DEFAULT ''
);
CREATE INDEX runs_of_task ON runs (task, id);

-- What a tree of tasks may still spend, under the session at its top.
CREATE TABLE allowances (
    session INTEGER PRIMARY KEY,
    tokens  INTEGER NOT NULL,
    starts  INTEGER NOT NULL,
    request INTEGER NOT NULL
);

-- Setting the same alarm again moves it.
CREATE TABLE timers (
    alarm  TEXT PRIMARY KEY,
    due_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX timers_due ON timers (due_at);

-- Each call is counted twice: for its person, and under the empty name for everyone.
CREATE TABLE usage (
    person   TEXT NOT NULL,
    day      TEXT NOT NULL,
    model    TEXT NOT NULL,
    job      TEXT NOT NULL,
    calls    INTEGER NOT NULL,
    input    INTEGER NOT NULL,
    cached   INTEGER NOT NULL,
    output   INTEGER NOT NULL,
    cost     INTEGER NOT NULL,  -- in millionths of a dollar
    unpriced INTEGER NOT NULL,  -- the calls that are missing from the cost
    PRIMARY KEY (person, day, model, job)
) WITHOUT ROWID;
