//! Turns the glyphs of one line into words. A PDF seldom draws spaces, so they are told from the gaps.

use unicode_normalization::UnicodeNormalization;

use super::glyphs::Glyph;

/// These gaps are fractions of the font's size. A narrower gap is kerning.
const WORD_GAP: f64 = 0.13;
/// Letters may be spaced out by this much. Where they are, a word gap is that much wider.
const MAX_LETTER_SPACING: f64 = 0.4;
/// A wider gap separates the cells of a table.
const CELL_GAP: f64 = 1.2;
/// A superscript is at most this large, compared with the text that it follows.
const SCRIPT_SIZE: f64 = 0.85;

/// A stretch of a line that has no wide gap in it.
pub struct Cell {
    pub text: String,
    pub left: f64,
    pub right: f64,
}

/// `glyphs` are in the order in which they were drawn.
pub fn cells_of(mut glyphs: Vec<Glyph>) -> Vec<Cell> {
    join_accents(&mut glyphs);
    // Glyphs are sorted in runs, so that two texts that overlap are not shuffled together.
    let continues = |a: &Glyph, b: &Glyph| {
        let overlap = if is_right_to_left(&b.text) { 0.1 } else { 0.7 };
        (-overlap..CELL_GAP).contains(&gap(a, b)) || b.right - b.left < 0.01 * b.size
    };
    let mut runs = Vec::from_iter(glyphs.chunk_by(continues));
    runs.sort_by(|a, b| a[0].left.total_cmp(&b[0].left));
    let glyphs = Vec::from_iter(runs.into_iter().flatten());
    // Justified text stretches the space after a sentence the most.
    let is_one_cell = |a: &&Glyph, b: &&Glyph| gap(a, b) < if a.text == "." { 2.0 * CELL_GAP } else { CELL_GAP };
    glyphs.chunk_by(is_one_cell).filter_map(cell_of).collect()
}

fn gap(before: &Glyph, after: &Glyph) -> f64 {
    (after.left - before.right) / before.size.max(after.size)
}

fn cell_of(glyphs: &[&Glyph]) -> Option<Cell> {
    let is_ink = |glyph: &&Glyph| !glyph.text.trim().is_empty();
    let glyphs = &glyphs[glyphs.iter().position(is_ink)?..=glyphs.iter().rposition(is_ink)?];
    let word_gap = WORD_GAP + letter_spacing(glyphs);
    let (mut pieces, mut right, mut base) = (Vec::new(), glyphs[0].left, glyphs[0]);
    for glyph in glyphs.iter().filter(|glyph| !glyph.text.is_empty()) {
        let has_space = !is_ink(glyph) || pieces.last() == Some(&" ");
        // A step back by more than a letter begins another text, which is drawn over this one.
        if !has_space && !(-1.5..word_gap).contains(&((glyph.left - right) / glyph.size)) {
            pieces.push(" ");
            right = glyph.left;
        }
        if glyph.size > SCRIPT_SIZE * base.size {
            base = glyph;
        }
        pieces.push(if is_ink(glyph) { as_superscript(glyph, base).unwrap_or(&glyph.text) } else { " " });
        right = right.max(glyph.right);
    }
    put_in_reading_order(&mut pieces);
    let mut text = String::new();
    for character in pieces.into_iter().flat_map(str::chars) {
        match character {
            // These are ligatures such as "ﬁ", the joined forms of Arabic letters, and radicals that stand for Han.
            '\u{fb00}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}' | '\u{2f00}'..='\u{2fdf}' => {
                text.extend(character.nfkc())
            }
            _ => text.push(character),
        }
    }
    Some(Cell { text, left: glyphs[0].left, right })
}

/// Without this, 556 with the mark of footnote 2 would read as 5562.
fn as_superscript(glyph: &Glyph, base: &Glyph) -> Option<&'static str> {
    const DIGITS: [&str; 10] = ["⁰", "¹", "²", "³", "⁴", "⁵", "⁶", "⁷", "⁸", "⁹"];
    let is_raised = base.baseline - glyph.baseline > 0.2 * base.size;
    is_raised.then(|| DIGITS.get(glyph.text.parse::<usize>().ok()?).copied())?
}

/// Finds the gap that nearly all neighbouring letters have, as in a heading with spaced letters.
fn letter_spacing(glyphs: &[&Glyph]) -> f64 {
    let is_letter = |glyph: &Glyph| glyph.text.starts_with(char::is_alphabetic);
    let pairs = glyphs.windows(2).filter(|pair| is_letter(pair[0]) && is_letter(pair[1]));
    let mut gaps = Vec::from_iter(pairs.map(|pair| gap(pair[0], pair[1])));
    if gaps.len() < 4 {
        return 0.0;
    }
    let quartile = gaps.len() / 4;
    let spacing = *gaps.select_nth_unstable_by(quartile, f64::total_cmp).1;
    if (0.0..MAX_LETTER_SPACING).contains(&spacing) { spacing } else { 0.0 }
}

/// TeX draws "ä" as "¨" and then "a" in the same place.
fn join_accents(glyphs: &mut Vec<Glyph>) {
    const ACCENTS: &str = "`´ˆ˜¯˘˙¨˚˝ˇ¸˛";
    const COMBINING: &str =
        "\u{300}\u{301}\u{302}\u{303}\u{304}\u{306}\u{307}\u{308}\u{30a}\u{30b}\u{30c}\u{327}\u{328}";
    let combined = |accent: &Glyph, letter: &Glyph| {
        let overlaps = (letter.left..letter.right).contains(&accent.left.midpoint(accent.right));
        let shape = accent.text.chars().next().filter(|_| overlaps && letter.text.starts_with(char::is_alphabetic))?;
        let (_, mark) = ACCENTS.chars().zip(COMBINING.chars()).find(|(it, _)| *it == shape)?;
        Some(Glyph { text: letter.text.replace('ı', "i").chars().chain([mark]).nfc().collect(), ..letter.clone() })
    };
    glyphs.dedup_by(|next, last| combined(last, next).or_else(|| combined(next, last)).map(|it| *last = it).is_some());
}

/// Arabic and Hebrew are read from the right, but the numbers and Latin words among them from the left.
fn put_in_reading_order(pieces: &mut [&str]) {
    let is_left_to_right = |piece: &str| {
        piece.starts_with(char::is_numeric) || (piece.starts_with(char::is_alphabetic) && !is_right_to_left(piece))
    };
    let is_letter_from_right = |piece: &str| is_right_to_left(piece) && !is_left_to_right(piece);
    let right_to_left = pieces.iter().filter(|piece| is_letter_from_right(piece)).count();
    if right_to_left == 0 {
        return;
    }
    if 2 * right_to_left >= pieces.iter().filter(|piece| piece.starts_with(char::is_alphabetic)).count() {
        pieces.reverse();
        reverse_stretches(pieces, is_left_to_right, is_letter_from_right);
    } else {
        reverse_stretches(pieces, is_letter_from_right, is_left_to_right);
    }
}

/// Between the pieces that are `outside`, reverses everything from the first piece that is `inside` to the last.
fn reverse_stretches(pieces: &mut [&str], inside: impl Fn(&str) -> bool, outside: impl Fn(&str) -> bool) {
    for stretch in pieces.split_mut(|piece| outside(piece)) {
        let (first, last) = (stretch.iter().position(|it| inside(it)), stretch.iter().rposition(|it| inside(it)));
        if let (Some(first), Some(last)) = (first, last) {
            stretch[first..=last].reverse();
        }
    }
}

fn is_right_to_left(text: &str) -> bool {
    text.starts_with(|it| matches!(it, '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{fefc}'))
}
