//! Writes a parsed document as Markdown for a model, so nothing is escaped that would only confuse a renderer.
//!
//! anydoc has a writer too, but the only way to reach it links a second PDF parser into the program.

use anydoc::model::{Asset, Block, CellSlot, Document, ImageSource, Inline, LinkTarget, List, Table, TableKind};

use crate::reader::table;

/// Returns the text, and the pictures in the order of the numbers that the text gives them.
pub fn of(document: &Document) -> (String, Vec<&Asset>) {
    let mut writer = Writer { document, pictures: Vec::new() };
    let mut text = writer.blocks(&document.blocks, "\n\n");
    for note in &document.notes {
        text += &format!("\n\n[^{}]: {}", note.id, writer.blocks(&note.blocks, " "));
    }
    (text, writer.pictures)
}

struct Writer<'a> {
    document: &'a Document,
    pictures: Vec<&'a Asset>,
}

impl Writer<'_> {
    fn blocks(&mut self, blocks: &[Block], separator: &str) -> String {
        let texts = blocks.iter().map(|block| self.block(block));
        Vec::from_iter(texts.filter(|text| !text.trim().is_empty())).join(separator)
    }

    fn block(&mut self, block: &Block) -> String {
        match block {
            Block::Heading { level, content, .. } => {
                format!("{} {}", "#".repeat((*level).clamp(1, 6).into()), self.inlines(content).replace('\n', " "))
            }
            Block::Paragraph(content) => self.inlines(content),
            Block::List(list) => self.list(list),
            Block::Table(table) => self.table(table),
            Block::BlockQuote(blocks) => format!("> {}", self.blocks(blocks, "\n\n").replace('\n', "\n> ")),
            Block::CodeBlock { lang, text } => format!("```{}\n{text}\n```", lang.as_deref().unwrap_or_default()),
            Block::Rule => "---".into(),
            Block::Math(tex) => format!("$${tex}$$"),
        }
    }

    fn list(&mut self, list: &List) -> String {
        let items = list.items.iter().zip(0..).map(|(item, index)| {
            let numbered = list.ordered().then(|| list.marker.label(list.start.saturating_add(index)));
            let marker = item.marker_label.clone().or(numbered).unwrap_or_else(|| "-".into());
            let indent = format!("\n{}", " ".repeat(marker.chars().count() + 1));
            format!("{marker} {}", self.blocks(&item.blocks, "\n").replace('\n', &indent))
        });
        Vec::from_iter(items).join("\n")
    }

    fn table(&mut self, table: &Table) -> String {
        let (mut text, width) = (String::new(), table.grid.iter().map(Vec::len).max().unwrap_or(0));
        for (index, row) in table.grid.iter().enumerate() {
            let cells = Vec::from_iter((0..width).map(|column| match row.get(column) {
                Some(CellSlot::Origin(cell)) => self.blocks(&cell.blocks, "\n"),
                _ => String::new(),
            }));
            match table.kind {
                TableKind::Data => table::push_row(&mut text, cells.iter().map(String::as_str), index == 0),
                TableKind::Layout => text += &(cells.join("\n\n") + "\n\n"),
            }
        }
        text.trim_end().into()
    }

    fn inlines(&mut self, inlines: &[Inline]) -> String {
        // A word processor cuts text into runs anywhere, even inside a word.
        let runs = inlines.chunk_by(|a, b| !emphasis(a).is_empty() && emphasis(a) == emphasis(b));
        let texts = runs.map(|run| {
            let text = String::from_iter(run.iter().map(|inline| self.inline(inline)));
            match (emphasis(&run[0]), text.trim()) {
                ("", _) | (_, "") => text,
                (mark, words) => text.replacen(words, &format!("{mark}{words}{mark}"), 1),
            }
        });
        String::from_iter(texts).trim().into()
    }

    fn inline(&mut self, inline: &Inline) -> String {
        match inline {
            Inline::Text { text, .. } => text.clone(),
            Inline::Link { content, target } => {
                let text = String::from_iter(content.iter().map(|inline| self.inline(inline)));
                match target {
                    LinkTarget::External(url) if *url != text => format!("[{text}]({url})"),
                    _ => text,
                }
            }
            Inline::Image { alt, source } => self.picture(alt.trim(), source),
            Inline::Anchor(id) => match id.strip_prefix("slide-").and_then(|number| number.parse::<u32>().ok()) {
                Some(number) => format!("[Slide {number}]"),
                None => String::new(),
            },
            Inline::NoteRef(id) => format!("[^{id}]"),
            Inline::LineBreak => "\n".into(),
            Inline::Math(tex) => format!("${tex}$"),
            Inline::Checkbox(is_checked) => format!("{} ", anydoc::model::checkbox_text(*is_checked)),
        }
    }

    fn picture(&mut self, description: &str, source: &ImageSource) -> String {
        let asset = match source {
            ImageSource::External(url) => return format!("![{description}]({url})"),
            ImageSource::Asset(id) => self.document.assets.get(id.0),
            ImageSource::Unavailable => None,
        };
        let description = if description.is_empty() { String::new() } else { format!(": {description}") };
        let Some(asset) = asset.filter(|asset| pictures::is_picture(&asset.bytes)) else {
            return format!("[A drawing or an object that cannot be shown{description}]");
        };
        let index = self.pictures.iter().position(|known| known.id == asset.id).unwrap_or_else(|| {
            self.pictures.push(asset);
            self.pictures.len() - 1
        });
        format!("[Picture {}{description}]", index + 1)
    }
}

/// Returns the mark of the one style that matters most.
fn emphasis(inline: &Inline) -> &'static str {
    let Inline::Text { style, .. } = inline else { return "" };
    let marks = [(style.strike, "~~"), (style.code, "`"), (style.bold, "**"), (style.italic, "*")];
    marks.into_iter().find_map(|(is_set, mark)| is_set.then_some(mark)).unwrap_or_default()
}
