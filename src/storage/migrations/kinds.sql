-- How the core treats a session follows from its kind, and no longer from the name of its account.
ALTER TABLE sessions ADD COLUMN kind TEXT NOT NULL DEFAULT 'chat';
UPDATE sessions SET kind = CASE account
    WHEN '@browser' THEN 'hosted' WHEN '@api' THEN 'request' WHEN '@api-once' THEN 'one_off' WHEN 'task' THEN 'worker'
    ELSE 'terminal' END
WHERE account IN ('@browser', '@api', '@api-once', 'task') OR SUBSTR(account, 1, 8) = 'terminal';

-- What a note is about. A later note on the same subject replaces it.
ALTER TABLE inbox ADD COLUMN subject INTEGER;
UPDATE inbox SET subject = CAST(SUBSTR(cause, 6) AS BIGINT), cause = NULL WHERE state = 'quiet' AND cause LIKE 'task %';

-- An input says what it is. The JSON is changed as text, so that a damaged row holds nothing up. Within a message the
-- quotes are escaped, so no text that a person wrote can match.
UPDATE inbox SET body = REPLACE(body, '"result_of":{', '"kind":{"is":"event",') WHERE body LIKE '%,"seq":-1,"position":%';
UPDATE inbox SET body =
    REPLACE(REPLACE(body, '"result_of":{', '"kind":{"is":"result",'), '"result_of":null', '"kind":{"is":"message"}');
UPDATE requests SET pending = REPLACE(pending, '"result_of":null', '"kind":{"is":"message"}');

-- A message says who wrote it, which until now only the start of its text told. The JSON is changed as text, so that a
-- damaged row holds nothing up. Within a message the quotes are escaped, so no text that a person wrote can match.
UPDATE transcript SET body = REPLACE(body, '"text":"[Task ', '"origin":"relayed","text":"[Task ')
WHERE kind IN ('said', 'event') AND body LIKE '%"text":"[Task %';
UPDATE transcript SET body = REPLACE(body, '"text":"[Call ', '"origin":"program","text":"[Call ')
WHERE kind = 'event' AND body LIKE '%"text":"[Call %';
UPDATE inbox SET body =
    REPLACE(REPLACE(body, '"is":"message"', '"is":"relayed_message"'), '"is":"event"', '"is":"relayed_event"')
WHERE body LIKE '%"text":"[Task %';
