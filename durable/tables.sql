-- The core's tables as they are today. The core's own tests run on this file. A real store gets the same tables from the
-- program's migrations (src/storage), and a test there keeps the two equal: to change a table, add a migration and
-- edit this file.
--
-- Times are milliseconds since the Unix epoch, flags are 0 or 1, and `body` columns hold JSON.
--
-- A message passes through five tables. It is accepted into `inbox`, which makes its row in `sessions` due. A step then
-- asks the model, and in one commit moves the message and the reply to `transcript`, the reply's tool calls to `effects`,
-- and its words to `deliveries`. The result of each call goes into `inbox`, and causes the next step.
--
-- `sessions`, `effects` and `deliveries` are queues with the same columns:
--
--   due_at  If it is set, the row waits to be claimed from that time on. A claim clears it.
--   epoch   The node that has claimed the row. Only that node can finish it, and if it dies the row is found by this.
--   claims  How often the row has been claimed since it was last finished. One that keeps killing its node is parked.
--   lane    0 if someone is waiting for it, and 1 for background work, which gets fewer slots.
--   person  Whom the work is for, so that nobody takes every slot. It is empty for the program's own notices.

-- A running process. Each start takes a new epoch.
CREATE TABLE nodes (
    epoch       INTEGER PRIMARY KEY AUTOINCREMENT,
    name        TEXT NOT NULL,
    guest       INTEGER NOT NULL,  -- It serves only a terminal.
    gateway     TEXT,              -- JSON: where it listens, or why it does not.
    started_at  INTEGER NOT NULL,
    lease_until INTEGER NOT NULL   -- By the database's clock. After this, another node may recover its work.
);

-- Each session belongs to a shard, and only the shard's owner runs the session's steps and calls.
CREATE TABLE shards (
    id    INTEGER PRIMARY KEY,
    owner INTEGER  -- A node's epoch.
);

-- An account on a chat platform. One node at a time listens to it and sends through it.
CREATE TABLE accounts (
    name     TEXT PRIMARY KEY,
    holder   INTEGER,  -- That node's epoch.
    cursor   TEXT,     -- How far the platform's events have been accepted.
    identity TEXT,     -- Who the platform says that we are.
    trouble  TEXT      -- Why the account does not work at present.
) WITHOUT ROWID;

-- The keys of events that were accepted, so that a repeated one is ignored, and of notices that are given only once.
CREATE TABLE seen (
    key  TEXT PRIMARY KEY,
    at   INTEGER NOT NULL,
    note TEXT  -- Whatever the program keeps with the key.
) WITHOUT ROWID;
CREATE INDEX seen_age ON seen (at);

-- One agent's conversation in one chat. Whatever changes a session's rows in any table locks this row first.
CREATE TABLE sessions (
    id              INTEGER PRIMARY KEY AUTOINCREMENT,
    kind            TEXT NOT NULL DEFAULT 'chat',  -- See `SessionKind`.
    agent           TEXT NOT NULL,
    account         TEXT NOT NULL,
    chat            TEXT NOT NULL,
    thread          TEXT NOT NULL,
    peer            TEXT,                        -- In a private chat, the other side's id.
    scope           TEXT NOT NULL,               -- Whose memory and files it works with.
    shard           INTEGER NOT NULL,
    active_at       INTEGER NOT NULL,
    model           TEXT,                        -- These three change how the model is asked in this session alone.
    thinking        TEXT,
    instructions    TEXT,

    -- Its next or running step.
    due_at          INTEGER,
    epoch           INTEGER,
    claims          INTEGER NOT NULL DEFAULT 0,
    lane            INTEGER NOT NULL DEFAULT 0,  -- It is 2 while the session is suspected of crashing its node.
    person          TEXT NOT NULL DEFAULT '',
    version         INTEGER NOT NULL DEFAULT 0,  -- Each claim and stop raises it. With `epoch` it fences the commit.
    stopped_version INTEGER NOT NULL DEFAULT 0,  -- Work that was claimed before this version is void.
    last_input      INTEGER NOT NULL DEFAULT 0,  -- The newest input that the claimed step may read.
    turn            TEXT,                        -- JSON, while a turn waits for its calls.
    failures        INTEGER NOT NULL DEFAULT 0,  -- The model calls that have failed in a row.
    broken_streams  INTEGER NOT NULL DEFAULT 0,  -- Those of them that had begun to answer.
    reserved_tokens INTEGER NOT NULL DEFAULT 0,  -- What the running step's model call may cost.
    reserved_cost   INTEGER NOT NULL DEFAULT 0,

    -- Its transcript, and the window of that which the model sees.
    next_seq        INTEGER NOT NULL DEFAULT 0,
    bytes           INTEGER NOT NULL DEFAULT 0,  -- The size of the whole transcript.
    fresh_from      INTEGER NOT NULL DEFAULT 0,  -- The first entry since the conversation last started anew.
    context_start   INTEGER NOT NULL DEFAULT 0,  -- The first entry in the window.
    summary         TEXT,                        -- It stands in for what lies before the window.
    summary_outside INTEGER NOT NULL DEFAULT 0,  -- It was made from untrusted content.
    digest          TEXT,                        -- The part of the summary that a model wrote.
    summarized      INTEGER NOT NULL DEFAULT 0,  -- The digest covers the entries before this one.
    new_digest      TEXT,                        -- These two hold a digest that is being written to replace it.
    new_summarized  INTEGER,
    compact_after   INTEGER NOT NULL DEFAULT 0,  -- After failures, no summary is attempted before this time.
    filed           INTEGER NOT NULL DEFAULT 0,  -- The entries before this one can be searched.

    -- Where its chat stands.
    quiet_until     INTEGER NOT NULL DEFAULT 0,  -- The platform's rate limit allows no send before this time.
    last_sent       TEXT,                        -- The platform's id of our latest message.
    draft           TEXT,                        -- JSON, while an unfinished answer stands in the chat as a message.
    UNIQUE (account, chat, thread, agent)
);
CREATE INDEX sessions_due ON sessions (lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX sessions_claimed ON sessions (epoch, person, reserved_tokens, reserved_cost) WHERE epoch IS NOT NULL;
-- The rest are for queries outside the core.
CREATE INDEX sessions_of_owner ON sessions (account) WHERE scope = 'owner';
CREATE INDEX sessions_of_scope ON sessions (scope, agent);
CREATE INDEX sessions_unfiled ON sessions (scope, agent) WHERE filed < next_seq;
CREATE INDEX sessions_of_tasks ON sessions (account, id) WHERE account = 'task';
CREATE INDEX sessions_in_browser ON sessions (account, active_at) WHERE account = '@browser';

-- What waits for a session's next step: messages, results of calls, and events. The step's commit deletes them.
CREATE TABLE inbox (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    session   INTEGER NOT NULL REFERENCES sessions,
    state     TEXT NOT NULL,     -- See `InputState`.
    since     INTEGER NOT NULL,
    person    TEXT NOT NULL,
    is_result INTEGER NOT NULL,  -- It is no person's message.
    source    INTEGER,           -- For an event: what sent it.
    subject   INTEGER,           -- For a note: what it is about. A later note on the same subject replaces it.
    enclosed  TEXT,              -- JSON, if files came with it or more messages may follow.
    cause     TEXT,              -- Why it was set aside.
    body      TEXT NOT NULL
);
CREATE INDEX inbox_of_session ON inbox (session, state, id);
CREATE INDEX inbox_parked ON inbox (state, id) WHERE state = 'parked';

-- All that was said in a session, in order.
CREATE TABLE transcript (
    session INTEGER NOT NULL REFERENCES sessions,
    seq     INTEGER NOT NULL,
    kind    TEXT NOT NULL,               -- See `EntryKind`.
    person  TEXT NOT NULL,
    outside INTEGER NOT NULL,            -- It holds untrusted content, such as a web page.
    steered INTEGER NOT NULL DEFAULT 0,  -- It is a reply that was written with such content in view.
    start   INTEGER NOT NULL,            -- The bytes before it, so that a window is sized without being read.
    at      INTEGER NOT NULL,
    body    TEXT NOT NULL,
    PRIMARY KEY (session, seq)
) WITHOUT ROWID;
CREATE INDEX transcript_outside ON transcript (session, seq) WHERE outside = 1;

-- Tool calls. Each is marked as started before it runs, so a crash cannot repeat one unnoticed. Those that have ended
-- are the audit log.
CREATE TABLE effects (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    session     INTEGER NOT NULL REFERENCES sessions,
    seq         INTEGER NOT NULL,            -- The reply that asked for it.
    position    INTEGER NOT NULL,            -- Its place among that reply's calls.
    tool        TEXT NOT NULL,
    summary     TEXT NOT NULL,               -- What it does, in words for a person.
    fingerprint INTEGER NOT NULL,            -- It is the same for the same tool and arguments.
    read_only   INTEGER NOT NULL,            -- It may run beside other such calls.
    repeatable  INTEGER NOT NULL,            -- After a crash it runs again. Any other call becomes `unknown`.
    state       TEXT NOT NULL,               -- See `CallState`.
    since       INTEGER NOT NULL,
    open        INTEGER NOT NULL DEFAULT 1,  -- It has not ended.
    report      TEXT,                        -- The state that its result will have in the inbox.
    rule        TEXT,                        -- These two are the policy's last decision.
    level       TEXT,
    question    TEXT,                        -- JSON, once it has asked for approval.
    approved_by TEXT,
    checked     INTEGER NOT NULL DEFAULT 0,  -- Someone has dealt with its unknown outcome.
    due_at      INTEGER,
    epoch       INTEGER,
    claims      INTEGER NOT NULL DEFAULT 0,
    lane        INTEGER NOT NULL,
    person      TEXT NOT NULL,
    body        TEXT NOT NULL
);
CREATE INDEX effects_due ON effects (lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX effects_claimed ON effects (epoch) WHERE epoch IS NOT NULL;
CREATE INDEX effects_of_session ON effects (session);
CREATE INDEX effects_open ON effects (session, id) WHERE open = 1;
CREATE INDEX effects_oldest ON effects (since) WHERE open = 1;
CREATE INDEX effects_awaiting ON effects (since) WHERE open = 1 AND state = 'awaiting';
CREATE INDEX effects_unknown ON effects (session, fingerprint) WHERE state = 'unknown' AND checked = 0;
CREATE INDEX effects_age ON effects (since) WHERE open = 0;

-- The outbox. Only one delivery of a session is ever due, which keeps their order. One that has been sent is deleted.
CREATE TABLE deliveries (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    session     INTEGER NOT NULL REFERENCES sessions,
    account     TEXT NOT NULL,
    since       INTEGER NOT NULL,
    is_draft    INTEGER NOT NULL DEFAULT 0,  -- Whatever comes next replaces it, unless it is on its way.
    chunks_sent INTEGER NOT NULL DEFAULT 0,  -- A long message goes in parts, and these are not sent again.
    maybe_sent  INTEGER NOT NULL DEFAULT 0,  -- The next part may have arrived already.
    stopped     INTEGER NOT NULL DEFAULT 0,  -- Someone stopped it while a part was being sent, so no more follow.
    failures    INTEGER NOT NULL DEFAULT 0,
    parked      INTEGER NOT NULL DEFAULT 0,  -- It is set aside until the owner retries or discards it.
    cause       TEXT,                        -- Why it last failed.
    run         INTEGER,                     -- A tag, which `Feature::delivery_sent` is given when it has arrived.
    due_at      INTEGER,
    epoch       INTEGER,
    claims      INTEGER NOT NULL DEFAULT 0,
    lane        INTEGER NOT NULL DEFAULT 0,  -- It is 2 while the delivery is held until a timer releases it.
    person      TEXT NOT NULL DEFAULT '',
    body        TEXT NOT NULL
);
CREATE INDEX deliveries_due ON deliveries (account, lane, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_of_session ON deliveries (session, parked, lane, id);
CREATE INDEX deliveries_on_their_way ON deliveries (session) WHERE due_at IS NOT NULL OR epoch IS NOT NULL;
CREATE INDEX deliveries_parked ON deliveries (id) WHERE parked = 1;
CREATE INDEX deliveries_of_run ON deliveries (run) WHERE run IS NOT NULL;

-- Things to do at a time. Firing a timer and deleting it are one transaction.
CREATE TABLE timers (
    alarm  TEXT PRIMARY KEY,  -- JSON that says what to do. Setting the same one again moves it.
    due_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX timers_due ON timers (due_at);

-- Text that is too long for a prompt, and files that wait to be sent.
CREATE TABLE blobs (
    name    TEXT PRIMARY KEY,
    scope   TEXT NOT NULL,
    outside INTEGER NOT NULL,
    at      INTEGER NOT NULL,
    text    TEXT NOT NULL
);
CREATE INDEX blobs_age ON blobs (at);

-- The program's count of its migrations. The first row is also the lock that nodes take to come and go.
CREATE TABLE IF NOT EXISTS migrations (
    version INTEGER PRIMARY KEY,
    at      INTEGER NOT NULL
);
