//! Reads a spreadsheet as one Markdown table for each sheet.
//!
//! calamine reads these, because anydoc drops the name of a lone sheet and all filtered rows, and holds a sheet's whole XML
//! tree in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Cursor;

use calamine::{
    Data, DataRef, Error, ExcelDateTime, ExcelDateTimeType, NumberFormat, Reader, SheetType, SheetVisible, Sheets,
    Xlsx, XlsxError, open_workbook_auto_from_rs,
};

use super::office::package::{self, ZIP};
use super::{Reading, Request, office, table};

/// One reading has at most this many cells, counting the empty ones in its tables.
const MAX_CELLS: usize = 2_000_000;

const CURRENCY_SIGNS: [char; 8] = ['$', '€', '£', '¥', '￥', '₹', '₩', '₽'];
/// Excel's dates end with the year 9999.
const END_OF_DATES: f64 = 2_958_466.0;

type Source<'a> = Cursor<&'a [u8]>;
/// The cells that are not empty, by row and column.
type Cells = BTreeMap<(u32, u32), String>;

/// `page` is the number of the sheet to start at.
pub fn read(bytes: &[u8], format: anydoc::Format, request: &Request) -> Result<Reading, String> {
    let Ok(mut book) = open_workbook_auto_from_rs(Cursor::new(bytes)) else {
        // calamine does not say why. anydoc names the cause, such as a password, and is more lenient.
        return office::read(bytes, format, request);
    };
    let (sheets, first) = (book.sheets_metadata().to_vec(), request.part.page.unwrap_or(1).max(1));
    if first > sheets.len() {
        return Err(format!("the workbook ends at sheet {}.", sheets.len()));
    }
    let (mut text, mut room, is_uncalculated) = (String::new(), MAX_CELLS, package::is_uncalculated(bytes));
    // Finding a sheet's links means parsing it again, which most workbooks can be spared.
    let may_have_links = package::has_sheet_relations(bytes);
    for sheet in &sheets[first - 1..] {
        let hidden = if sheet.visible == SheetVisible::Visible { "" } else { " (hidden)" };
        text += &format!("## {}{hidden}\n\n", sheet.name);
        if sheet.typ == SheetType::ChartSheet {
            text += "[This sheet is a chart, which is not shown.]\n";
        } else if room == 0 {
            text += "[This sheet is not shown. Give its number as `page`.]\n";
        } else {
            match cells_of(&mut book, &sheet.name, room, is_uncalculated) {
                Ok(mut cells) => {
                    if may_have_links && let Err(error) = add_links(&mut book, &sheet.name, &mut cells) {
                        text += &format!("[The addresses behind its links could not be read: {error}.]\n\n");
                    }
                    push_table(&mut text, &cells, &mut room);
                }
                Err(error) => text += &format!("[This sheet could not be read: {error}.]\n"),
            }
        }
        text.push('\n');
    }
    if format == anydoc::Format::Ods {
        text += &package::open_document_links(bytes)?;
    }
    let mut reading = Reading::of_text(text.trim_end());
    if sheets.len() > 1 && (room == 0 || text.len() > request.max_bytes()) {
        let names = Vec::from_iter((1..).zip(&sheets).map(|(number, sheet)| format!("{number} {:?}", sheet.name)));
        let how = request.call_with("page", "set to its number");
        reading.notes.push(format!("The sheets are {}. To start at one, {how}.", names.join(", ")));
    }
    let pasted = if bytes.starts_with(ZIP) { package::sheet_pictures(bytes)? } else { Vec::new() };
    office::with_pictures(reading, &pasted, request)
}

/// It stops at one cell more than `most`.
fn cells_of(book: &mut Sheets<Source<'_>>, name: &str, most: usize, is_uncalculated: bool) -> Result<Cells, Error> {
    if let Sheets::Xlsx(book) = book {
        return Ok(xlsx_cells(book, name, most, is_uncalculated)?);
    }
    let range = book.worksheet_range(name)?;
    let cells = range.used_cells().map(|(row, column, value)| ((row as u32, column as u32), text_of(value)));
    Ok(cells.filter(|(_, text)| !text.is_empty()).take(most + 1).collect())
}

/// This format is streamed, and its cells' number formats are known.
fn xlsx_cells(book: &mut Xlsx<Source<'_>>, name: &str, most: usize, is_uncalculated: bool) -> Result<Cells, XlsxError> {
    let (mut cells, mut may_lack_results, is_1904) = (Cells::new(), false, book.has_1904_epoch());
    let mut reader = book.worksheet_cells_reader(name)?;
    while let Some((cell, style)) = reader.next_cell_with_style_id()?.filter(|_| cells.len() <= most) {
        let format = reader.styles().get(style).and_then(|style| style.number_format.as_ref());
        let text = match (Data::from(cell.get_value().clone()), format) {
            (Data::Float(number), Some(format)) => formatted(number, format, is_1904),
            (Data::Int(number), Some(format)) => formatted(number as f64, format, is_1904),
            (value, _) => text_of(&value),
        };
        may_lack_results |= is_no_result(cell.get_value(), is_uncalculated);
        cells.extend((!text.is_empty()).then(|| (cell.get_position(), text)));
    }
    drop(reader);
    if may_lack_results {
        // A workbook that a script wrote holds formulas with no results.
        let mut reader = book.worksheet_cells_reader(name)?;
        while let Some(cell) = reader.next_cell_with_formula()?.filter(|_| cells.len() <= most) {
            let formula = cell.formula.filter(|_| is_no_result(&cell.value, is_uncalculated));
            cells.extend(formula.map(|formula| (cell.pos, format!("={formula}"))));
        }
    }
    Ok(cells)
}

/// Writes each link's address into its cell, unless that shows it already.
fn add_links(book: &mut Sheets<Source<'_>>, name: &str, cells: &mut Cells) -> Result<(), XlsxError> {
    let Sheets::Xlsx(book) = book else { return Ok(()) };
    for link in book.hyperlinks_by_sheet_name(name)? {
        let Some(target) = link.target else { continue };
        let fragment = link.location.map(|it| format!("#{it}")).unwrap_or_default();
        let (address, cell) = (format!("{target}{fragment}"), cells.entry(link.range.start).or_default());
        if !cell.contains(address.trim_start_matches("mailto:").trim_end_matches('/')) {
            cell.push_str(&format!(" ({address})"));
        }
    }
    Ok(())
}

/// Some libraries save 0 as the result of every formula.
fn is_no_result(value: &DataRef<'_>, is_uncalculated: bool) -> bool {
    match value {
        DataRef::Empty => true,
        DataRef::Float(number) => is_uncalculated && *number == 0.0,
        DataRef::DateTime(date) => is_uncalculated && date.as_f64() == 0.0,
        _ => false,
    }
}

/// Keeps the parts of a format that change what a number means. Rounding and separators do not.
fn formatted(number: f64, format: &NumberFormat, is_1904: bool) -> String {
    if matches!(format.format_id, Some(27..=36 | 50..=58)) {
        // These are the dates of Chinese, Japanese and Korean editions of Excel, which calamine takes for numbers.
        date_text(&ExcelDateTime::new(number, ExcelDateTimeType::DateTime, is_1904))
    } else {
        number_with_unit(number, &format.format_code)
    }
}

fn number_with_unit(number: f64, format_code: &str) -> String {
    let mut sections = format_code.split(';');
    let first = sections.next().unwrap_or_default();
    let code = sections.next().filter(|negative| number < 0.0 && !negative.is_empty()).unwrap_or(first);
    let (pattern, words) = pattern_and_words(code);
    // The words of a format that shows thousands, such as "k€", do not fit the whole number.
    let is_scaled = pattern.trim_end_matches([' ', ')']).ends_with(',') || words.starts_with('.');
    let unit = match is_scaled || !pattern.contains(['0', '#']) {
        true => words.matches(CURRENCY_SIGNS).next().unwrap_or_default(),
        false => words.trim_matches(|it: char| it.is_whitespace() || "()+-/:,'".contains(it)),
    };
    if pattern.contains('%') {
        format!("{}%", number_text(number * 100.0))
    } else if code.len() > 1 && code.bytes().all(|it| it == b'0') && number >= 0.0 {
        format!("{:0>1$}", number_text(number), code.len())
    } else if unit.is_empty() {
        number_text(number)
    } else {
        format!("{} {unit}", number_text(number))
    }
}

/// Splits a format into what shapes the number, and what is written beside it, such as a currency or a unit.
fn pattern_and_words(code: &str) -> (String, String) {
    let (mut pattern, mut words, mut rest) = (String::new(), String::new(), code.chars());
    while let Some(character) = rest.next() {
        match character {
            '"' => words.extend(rest.by_ref().take_while(|it| *it != '"')),
            '\\' => words.extend(rest.next()),
            // The next character only says how wide a gap is, or what fills it.
            '_' | '*' => {
                rest.next();
            }
            // This is a colour, a condition, or a currency with its language, as in `[$€-407]`.
            '[' => {
                let inside = String::from_iter(rest.by_ref().take_while(|it| *it != ']'));
                words += inside.strip_prefix('$').and_then(|it| it.split('-').next()).unwrap_or_default();
            }
            sign if CURRENCY_SIGNS.contains(&sign) => words.push(sign),
            _ => pattern.push(character),
        }
    }
    (pattern, words)
}

fn text_of(value: &Data) -> String {
    match value {
        Data::Float(number) => number_text(*number),
        Data::DateTime(date) => date_text(date),
        Data::DateTimeIso(date) => date.replacen('T', " ", 1),
        Data::DurationIso(time) => clock_text(time).unwrap_or_else(|| time.clone()),
        Data::Bool(value) => value.to_string().to_uppercase(),
        Data::String(text) => text.trim().into(),
        other => other.to_string(),
    }
}

/// OpenDocument stores a time or a duration as `PT36H00M00S`.
fn clock_text(iso: &str) -> Option<String> {
    let (sign, rest) = iso.split_once("PT")?;
    let (hours, rest) = rest.split_once('H')?;
    let (minutes, seconds) = rest.strip_suffix('S')?.split_once('M')?;
    Some(format!("{sign}{hours:0>2}:{minutes:0>2}:{seconds:0>2}"))
}

/// Excel shows 15 digits of a fraction, so that 0.1 + 0.2 is 0.3.
fn number_text(number: f64) -> String {
    if number.fract() == 0.0 { number } else { format!("{number:.14e}").parse().unwrap_or(number) }.to_string()
}

fn date_text(date: &ExcelDateTime) -> String {
    let (year, month, day, hour, minute, second, millis) = date.to_ymd_hms_milli();
    let fraction = if millis == 0 { String::new() } else { format!(".{millis:03}") };
    let (day, time) =
        (format!("{year:04}-{month:02}-{day:02}"), format!("{hour:02}:{minute:02}:{second:02}{fraction}"));
    match date.as_f64() {
        days if date.is_duration() => {
            let (sign, seconds) = (if days < 0.0 { "-" } else { "" }, (days.abs() * 86_400.0).round() as u64);
            format!("{sign}{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
        }
        days if !(0.0..END_OF_DATES).contains(&days) => number_text(days),
        0.0..1.0 => time,
        days if days.fract() == 0.0 => day,
        _ => format!("{day} {time}"),
    }
}

/// Empty rows and columns are left out. `room` is how many cells may still be written.
fn push_table(text: &mut String, cells: &Cells, room: &mut usize) {
    let columns = BTreeSet::from_iter(cells.keys().map(|(_, column)| *column));
    let rows = BTreeSet::from_iter(cells.keys().map(|(row, _)| *row));
    if rows.is_empty() {
        text.push_str("[This sheet is empty.]\n");
    }
    for (index, row) in rows.into_iter().enumerate() {
        let Some(left) = room.checked_sub(columns.len()) else {
            *text += &format!("[The rest is left out, from row {}. The limit is {MAX_CELLS} cells.]\n", row + 1);
            *room = 0;
            return;
        };
        *room = left;
        let cell = |column: &u32| cells.get(&(row, *column)).map_or("", String::as_str);
        table::push_row(text, columns.iter().map(cell), index == 0);
    }
}

#[test]
fn a_number_keeps_its_unit_and_gains_none() {
    for (code, expected) in [
        (r#""R$" #,##0.00"#, "5000 R$"),
        (r#"#,##0.00\ "CHF""#, "5000 CHF"),
        (r#"[Red]0 "kg""#, "5000 kg"),
        ("[$-409]$#,##0", "5000 $"),
        (r#"#,##0,"k€""#, "5000 €"),
        (r"#,##0.00\ _€", "5000"),
        ("#,##0_)_%", "5000"),
        (r#""Yes";;"No""#, "5000"),
    ] {
        assert_eq!(number_with_unit(5000.0, code), expected);
    }
}

#[test]
fn a_time_keeps_its_fraction_and_no_date_is_made_up() {
    let text = |days| date_text(&ExcelDateTime::new(days, ExcelDateTimeType::DateTime, false));
    assert_eq!([61.5 / 86_400.0, -5.0, 3e6].map(text), ["00:01:01.500", "-5", "3000000"]);
}

#[test]
fn a_zero_is_no_result_only_in_a_workbook_that_was_never_calculated() {
    assert!(is_no_result(&DataRef::Float(0.0), true));
    assert!(!is_no_result(&DataRef::Float(0.0), false) && !is_no_result(&DataRef::Float(2.0), true));
}
