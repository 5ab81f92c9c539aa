//! Writes a Markdown table.

/// Appends one row. The first row of a table is followed by the line that marks it as the header.
pub fn push_row<'a>(markdown: &mut String, cells: impl Iterator<Item = &'a str>, is_first: bool) {
    let mut count = 0;
    for cell in cells {
        markdown.push_str("| ");
        for character in cell.trim().chars() {
            match character {
                '|' => markdown.push_str("\\|"),
                '\n' => markdown.push_str("<br>"),
                '\r' => {}
                _ => markdown.push(character),
            }
        }
        markdown.push(' ');
        count += 1;
    }
    markdown.push_str("|\n");
    if is_first {
        markdown.extend(["| --- ".repeat(count).as_str(), "|\n"]);
    }
}
