//! An organisation can have Feishu refuse messages that hold contact details. The rest of such an answer may still go.

/// Feishu's code for a message that has not passed its audit.
pub(super) const FAILED_AUDIT: i64 = 230028;
/// A date has eight.
const MIN_PHONE_DIGITS: usize = 10;
const REMARK: &str = "(Feishu refused this message, so its e-mail addresses and long numbers are left out.)";

/// Returns `text` without its e-mail addresses and phone numbers, and with a remark on that, or `None` if it has none.
pub(super) fn without_contacts(text: &str) -> Option<String> {
    let is_in_word = |c: char| c.is_ascii_alphanumeric() || "._%+-@".contains(c);
    let mut kept = String::new();
    for piece in text.split_inclusive(|c: char| !is_in_word(c)) {
        let word = piece.trim_end_matches(|c: char| c == '.' || !is_in_word(c));
        kept += if is_contact(word) { "[…]" } else { word };
        kept += &piece[word.len()..];
    }
    (kept != text).then(|| format!("{kept}\n\n{REMARK}"))
}

fn is_contact(word: &str) -> bool {
    let is_address = word.split_once('@').is_some_and(|(name, host)| !name.is_empty() && host.contains('.'));
    let is_number = word.chars().all(|c| c.is_ascii_digit() || "+-".contains(c));
    is_address || (is_number && word.chars().filter(char::is_ascii_digit).count() >= MIN_PHONE_DIGITS)
}

#[test]
fn only_addresses_and_long_numbers_are_left_out() {
    let kept = without_contacts("邮箱是a.b@c.example，电话+86-13800138000. Ask @ann by 2027-01-02.");
    assert_eq!(kept, Some(format!("邮箱是[…]，电话[…]. Ask @ann by 2027-01-02.\n\n{REMARK}")));
    assert_eq!(without_contacts("It costs 950."), None);
}
