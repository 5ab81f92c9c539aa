-- The chats whose next message is a secret. The secret itself is never stored here.
CREATE TABLE secret_requests (
    session INTEGER NOT NULL UNIQUE REFERENCES sessions,
    name    TEXT NOT NULL,
    effect  INTEGER,                   -- the call that waits for it, unless /secret asked or the time is up
    since   INTEGER NOT NULL,
    expired INTEGER NOT NULL DEFAULT 0 -- the row stays for a day, to catch a secret that comes late
);
