-- While a summary is written anew, the former one stands. The new one tells of the entries before `new_summarized`.
ALTER TABLE sessions ADD COLUMN new_digest TEXT;
ALTER TABLE sessions ADD COLUMN new_summarized INTEGER;

-- A row says that SQLite's files may still hold the bytes of something that was forgotten or deleted.
CREATE TABLE wipes (
    id INTEGER PRIMARY KEY
);
