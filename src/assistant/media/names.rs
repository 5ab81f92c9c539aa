//! The names of files that come and go.

use unicode_normalization::UnicodeNormalization;

/// With the date and the number before it, a name then stays within the 255 bytes that file systems allow.
const MAX_NAME_BYTES: usize = 230;
/// A name that is too long keeps its ending, if that is no longer than this.
const MAX_ENDING_BYTES: usize = 16;

/// Returns a name that is one harmless part of a path. It keeps its letters and nearly all punctuation.
pub fn safe_name(name: &str) -> String {
    let name = name.rsplit(['/', '\\']).next().unwrap_or_default();
    // A model writes accents composed, and would not find a file whose name has them apart, as names from a Mac do.
    let name = String::from_iter(name.nfc().map(safe_character));
    // A shell would run these even inside double quotes.
    let name = name.replace("$(", "$_(").replace("${", "$_{");
    let ending = name.rfind('.').map(|dot| &name[dot..]).filter(|it| it.len() <= MAX_ENDING_BYTES).unwrap_or_default();
    let stem = &name[..name.len() - ending.len()];
    let name = format!("{}{ending}", &stem[..stem.floor_char_boundary(MAX_NAME_BYTES - ending.len())]);
    let name = name.trim_start().trim_end_matches([' ', '.']);
    if name.is_empty() { "file".into() } else { name.into() }
}

fn safe_character(character: char) -> char {
    match character {
        // These would end the quotes around a name in a prompt, a notice or an upload's header.
        '"' | '`' => '\'',
        // These change the direction of writing, and so can disguise an ending.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => '_',
        // A model would write an ordinary space for the narrow one in the name of a Mac's screenshot.
        _ if character.is_whitespace() => ' ',
        _ if character.is_control() => '_',
        _ => character,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_its_letters_and_punctuation() {
        for name in
            ["Mom's Q&A #2.pdf", "बिजली का बिल, मार्च.pdf", "合同【最终】.docx", "ใบเสร็จ 🎂 [50%] $20.txt", ".env"]
        {
            assert_eq!(safe_name(name), name);
        }
        assert_eq!(safe_name("Re\u{301}sume\u{301} 9.41\u{202f}AM.png"), "Résumé 9.41 AM.png");
    }

    #[test]
    fn a_name_cannot_leave_its_folder_or_its_quotes() {
        for (given, safe) in [
            ("../../SOUL.md", "SOUL.md"),
            ("C:\\Users\\a.txt", "a.txt"),
            ("a\n\"$(c)`d`.sh", "a '$_(c)'d'.sh"),
            ("bill\u{202e}fdp.exe", "bill_fdp.exe"),
            ("..", "file"),
        ] {
            assert_eq!(safe_name(given), safe);
        }
        assert_eq!(safe_name(&format!("a{}.pdf", "密".repeat(500))), format!("a{}.pdf", "密".repeat(75)));
    }

    #[test]
    fn fuzz_any_name_becomes_one_short_part_of_a_path() {
        fuzzer::text(&["../Q3 report (final).pdf", "C:\\合同\\.a", "e\u{301} ${a}"], |given| {
            let name = safe_name(given);
            assert!((1..=MAX_NAME_BYTES).contains(&name.len()) && !name.ends_with('.'));
            assert!(!name.contains(|c: char| c.is_control() || "/\\`\"".contains(c)) && safe_name(&name) == name);
        });
    }
}
