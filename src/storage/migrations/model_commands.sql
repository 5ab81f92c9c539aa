-- The `/model` commands that wait for the providers' lists of models.
CREATE TABLE model_commands (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    session  INTEGER NOT NULL REFERENCES sessions,
    reply_to TEXT,
    words    TEXT NOT NULL,  -- The name to check, or else what to look for in the lists.
    chosen   TEXT,           -- With a name to check: the model that the chat uses meanwhile,
    former   TEXT            -- and the choice to which it returns if there is no such model.
);
