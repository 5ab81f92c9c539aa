//! Rows that are damaged while the daemon is down. Each must cost at most its own message, and that with a notice.

use super::{Campaign, Fault};

/// A message that waits in a chat loses a field, or is cut off.
const MESSAGES: [&str; 2] = [r#"replace(body, '"outside":', '"x":')"#, "substr(body, 1, 40)"];

impl Campaign {
    pub(super) fn damage_a_row(&mut self) {
        let waiting = "FROM inbox WHERE state = 'ready' AND is_result = 0
                       AND session IN (SELECT id FROM sessions WHERE account <> 'task')";
        let body = MESSAGES[self.rng.usize(..MESSAGES.len())];
        self.world.sql(&format!("UPDATE inbox SET body = {body} WHERE id = (SELECT MIN(id) {waiting})"));
        // There is always this one, even when no message waits.
        self.world.sql(&format!("INSERT INTO timers (alarm, due_at) VALUES ('damaged {}', 0)", self.kills()));
        self.count(Fault::DamagedRows);
    }
}
