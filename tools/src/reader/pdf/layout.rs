//! Arranges a page's glyphs in lines, paragraphs and tables. Distances are measured in the font's size.

use super::glyphs::Glyph;
use super::words::{Cell, cells_of};

/// A glyph that is raised or lowered by less than this, such as an exponent, stays in its line.
const SAME_LINE: f64 = 0.5;
/// Lines that are further apart begin a new paragraph.
const PARAGRAPH_GAP: f64 = 1.7;
/// Rows that are further apart belong to different tables.
const TABLE_GAP: f64 = 4.0;
/// A page is set in columns if this many lines of at least this width have another such line beside them.
const COLUMN_LINES: usize = 4;
const COLUMN_WIDTH: f64 = 11.0;
/// The cells of a wider table are not aligned, because that takes time for each pair of a cell and a column.
const MAX_COLUMNS: usize = 64;

/// Where a line lies.
#[derive(Clone, Copy)]
struct Level {
    turns: u8,
    baseline: f64,
    size: f64,
}

impl Level {
    fn of(glyph: &Glyph) -> Self {
        Self { turns: glyph.turns, baseline: glyph.baseline, size: glyph.size }
    }

    fn distance_to(self, other: Self) -> f64 {
        let distance = (other.baseline - self.baseline).abs() / self.size.max(other.size);
        if self.turns == other.turns { distance } else { f64::INFINITY }
    }
}

struct Line {
    level: Level,
    glyphs: Vec<Glyph>,
}

struct Row {
    level: Level,
    cells: Vec<Cell>,
}

/// Columns of prose are read in the order in which they were drawn. Any other page is read from the top, because
/// forms and invoices often draw all their labels first, and their values later.
pub fn text_of(glyphs: Vec<Glyph>) -> String {
    let mut lines = lines_as_drawn(glyphs);
    if !has_columns(&lines) {
        lines.sort_by(|a, b| a.level.turns.cmp(&b.level.turns).then(a.level.baseline.total_cmp(&b.level.baseline)));
        lines.dedup_by(|next, line| {
            // A large heading must not swallow the small lines beside it.
            let smaller = line.level.size.min(next.level.size) / line.level.size.max(next.level.size);
            let is_same = line.level.distance_to(next.level) < SAME_LINE * smaller;
            if is_same {
                line.glyphs.append(&mut next.glyphs);
            }
            is_same
        });
    }
    let rows = lines.into_iter().map(|line| Row { level: line.level, cells: cells_of(line.glyphs) });
    let rows = Vec::from_iter(rows.filter(|row| !row.cells.is_empty()));
    let (mut text, mut last) = (String::new(), None::<Level>);
    let is_prose =
        |row: &Row| matches!(&row.cells[..], [it] if it.right - it.left > 2.0 * COLUMN_WIDTH * row.level.size);
    for block in rows.chunk_by(|a, b| a.level.distance_to(b.level) < TABLE_GAP && !is_prose(a) && !is_prose(b)) {
        let widest = block.iter().rev().map(|row| &row.cells[..]).max_by_key(|cells| cells.len()).unwrap_or_default();
        for row in block {
            if let Some(last) = last.replace(row.level) {
                let is_paragraph = row.cells.len() == 1 && last.distance_to(row.level) > PARAGRAPH_GAP;
                text += if is_paragraph { "\n\n" } else { "\n" };
            }
            text += &row_text(&row.cells, widest);
        }
    }
    text
}

fn lines_as_drawn(glyphs: Vec<Glyph>) -> Vec<Line> {
    let mut lines = Vec::<Line>::new();
    for glyph in glyphs {
        let level = Level::of(&glyph);
        match lines.last_mut().filter(|line| line.level.distance_to(level) < SAME_LINE) {
            Some(line) => {
                if level.size > line.level.size {
                    line.level = level;
                }
                line.glyphs.push(glyph);
            }
            None => lines.push(Line { level, glyphs: vec![glyph] }),
        }
    }
    lines
}

fn has_columns(lines: &[Line]) -> bool {
    let extent = |line: &Line| Some((line.level, line.glyphs.first()?.left, line.glyphs.last()?.right));
    let is_wide = |(level, left, right): &(Level, f64, f64)| right - left > COLUMN_WIDTH * level.size;
    let mut wide = Vec::from_iter(lines.iter().filter_map(extent).filter(is_wide));
    wide.sort_by(|a, b| a.0.baseline.total_cmp(&b.0.baseline));
    let side_by_side = wide.array_windows().filter(|[(a, a_left, a_right), (b, b_left, b_right)]| {
        a.distance_to(*b) < 1.0 && (a_right < b_left || b_right < a_left)
    });
    side_by_side.count() >= COLUMN_LINES
}

/// Puts each cell under the nearest of `columns`, so that an empty cell shows. In a bank statement that is all that
/// tells a debit from a credit.
fn row_text(cells: &[Cell], columns: &[Cell]) -> String {
    if let [cell] = cells {
        return cell.text.clone();
    }
    let is_aligned = columns.len() <= MAX_COLUMNS;
    let mut texts = Vec::new();
    for (index, cell) in cells.iter().enumerate() {
        if is_aligned {
            // This is negative where they overlap. Enough columns are kept free for the cells that follow.
            let distance = |at: &usize| cell.left.max(columns[*at].left) - cell.right.min(columns[*at].right);
            let free = texts.len()..=columns.len() - (cells.len() - index);
            texts.resize(free.min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(texts.len()), "");
        }
        texts.push(&cell.text);
    }
    if is_aligned {
        texts.resize(columns.len(), "");
    }
    format!("| {} |", texts.join(" | "))
}
