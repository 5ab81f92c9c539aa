-- An approval holds only for the exact summary that was shown, so the summaries of open calls follow the new wording.
UPDATE effects SET summary = REPLACE(summary, ', with leave to ', ', with permission to ') WHERE open = 1;
