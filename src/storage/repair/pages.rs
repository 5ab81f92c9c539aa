//! Reads rows straight from a SQLite file's pages, since SQLite itself stops at the first damaged one.
//!
//! The layout is in <https://sqlite.org/fileformat.html>. Nothing in the file is trusted.

use std::fs::File;
use std::os::unix::fs::FileExt;

use anyhow::Result;
use durable::sql::Value;

/// SQLite's default, which every store has.
pub const PAGE_SIZE: usize = 4096;
const FILE_HEADER: usize = 100;

pub struct Row {
    /// `None` in a table without rowids, and in an index.
    pub rowid: Option<i64>,
    pub cells: Vec<Value<'static>>,
}

pub type TakeRow<'a> = dyn FnMut(Row) -> Result<()> + 'a;

pub struct Pages {
    file: File,
    /// By page number: whether a tree or the list of free pages has led to it.
    reached: Vec<bool>,
}

/// A page of a tree.
struct Node {
    children: Vec<u32>,
    /// `None` for one that cannot be read.
    rows: Vec<Option<Row>>,
}

impl Pages {
    pub fn new(file: File) -> Result<Self> {
        let count = usize::try_from(file.metadata()?.len())? / PAGE_SIZE;
        Ok(Self { file, reached: vec![false; count + 1] })
    }

    /// Gives `take` every row that can be read from the tree at `root`. Returns whether those were all.
    pub fn walk(&mut self, root: u32, take: &mut TakeRow) -> Result<bool> {
        let (mut waiting, mut is_whole) = (vec![root], true);
        while let Some(number) = waiting.pop() {
            let Some(node) = self.reach(number).and_then(|()| self.node(number)) else {
                is_whole = false;
                continue;
            };
            waiting.extend(node.children.into_iter().rev());
            is_whole &= node.rows.iter().all(Option::is_some);
            node.rows.into_iter().flatten().try_for_each(&mut *take)?;
        }
        Ok(is_whole)
    }

    /// Takes free pages, which may hold deleted rows, out of [`Pages::strays`]. `None` if their list is damaged.
    pub fn pass_over_free_pages(&mut self) -> Option<()> {
        let first = self.read(1)?;
        let (mut trunk, mut left) = (number_at(&first, 32, 4)?, number_at(&first, 36, 4)?);
        while trunk != 0 {
            let page = self.reach(trunk).and_then(|()| self.read(trunk))?;
            let leaves = number_at(&page, 4, 4)?;
            (0..leaves as usize).try_for_each(|leaf| self.reach(number_at(&page, 8 + 4 * leaf, 4)?))?;
            (trunk, left) = (number_at(&page, 0, 4)?, left.checked_sub(leaves)?.checked_sub(1)?);
        }
        (left == 0).then_some(())
    }

    /// The rows of the pages that nothing has led to so far, such as those below a damaged one.
    pub fn strays(&self) -> impl Iterator<Item = Row> {
        let numbers = (0..).zip(&self.reached).filter(|(_, is_reached)| !**is_reached);
        numbers.filter_map(|(number, _)| self.node(number)).flat_map(|node| node.rows).flatten()
    }

    /// `None` if the file has no such page, or it was reached before.
    fn reach(&mut self, number: u32) -> Option<()> {
        (!std::mem::replace(self.reached.get_mut(number as usize)?, true)).then_some(())
    }

    /// A page that the disk cannot read is a damaged one.
    fn read(&self, number: u32) -> Option<Vec<u8>> {
        let mut page = vec![0; PAGE_SIZE];
        self.file.read_exact_at(&mut page, u64::from(number.checked_sub(1)?) * PAGE_SIZE as u64).ok()?;
        Some(page)
    }

    fn node(&self, number: u32) -> Option<Node> {
        let (page, start) = (self.read(number)?, if number == 1 { FILE_HEADER } else { 0 });
        let (has_rowids, is_leaf) = match page[start] {
            2 => (false, false),
            5 => (true, false),
            10 => (false, true),
            13 => (true, true),
            _ => return None,
        };
        let (mut children, mut rows) = (Vec::new(), Vec::new());
        for index in 0..number_at(&page, start + 3, 2)? as usize {
            let at = number_at(&page, start + if is_leaf { 8 } else { 12 } + 2 * index, 2)?;
            let mut cell = page.get(at as usize..).unwrap_or_default();
            if !is_leaf {
                children.push(number_at(cell, 0, 4).unwrap_or(0));
                cell = cell.get(4..).unwrap_or_default();
            }
            if is_leaf || !has_rowids {
                rows.push(self.row(cell, has_rowids));
            }
        }
        children.extend(number_at(&page, start + 8, 4).filter(|_| !is_leaf));
        Some(Node { children, rows })
    }

    fn row(&self, mut cell: &[u8], has_rowid: bool) -> Option<Row> {
        let length = usize::try_from(varint(&mut cell)?).ok().filter(|it| it / PAGE_SIZE < self.reached.len())?;
        let rowid = if has_rowid { Some(varint(&mut cell)?) } else { None };
        let local = bytes_on_the_page(length, has_rowid);
        let mut record = cell.get(..local)?.to_vec();
        let mut next = number_at(cell, local, 4);
        // The rest is in a chain of pages, each of which begins with the number of the next.
        while record.len() < length {
            let page = self.read(next?)?;
            let part = &page[4..PAGE_SIZE.min(4 + length - record.len())];
            if part.iter().all(|byte| *byte == 0) {
                return None;
            }
            record.extend_from_slice(part);
            next = number_at(&page, 0, 4);
        }
        Some(Row { rowid, cells: cells(&record)? })
    }
}

fn bytes_on_the_page(length: usize, has_rowid: bool) -> usize {
    let most = if has_rowid { PAGE_SIZE - 35 } else { (PAGE_SIZE - 12) * 64 / 255 - 23 };
    let least = (PAGE_SIZE - 12) * 32 / 255 - 23;
    if length <= most {
        return length;
    }
    Some(least + (length - least) % (PAGE_SIZE - 4)).filter(|fitting| *fitting <= most).unwrap_or(least)
}

/// A store holds only integers and text, so any other type is damage.
fn cells(record: &[u8]) -> Option<Vec<Value<'static>>> {
    let (mut types, mut values) = record.split_at_checked(varint(&mut &*record)?.try_into().ok()?)?;
    varint(&mut types)?;
    let mut cells = Vec::new();
    while !types.is_empty() {
        cells.push(match usize::try_from(varint(&mut types)?).ok()? {
            0 => Value::Null,
            kind @ 1..=6 => {
                let bytes = values.split_off(..[1, 2, 3, 4, 6, 8][kind - 1])?;
                let sign = if bytes[0] < 0x80 { 0 } else { -1 };
                Value::Int(bytes.iter().fold(sign, |number, byte| number << 8 | i64::from(*byte)))
            }
            8 => Value::Int(0),
            9 => Value::Int(1),
            kind @ 13.. if kind % 2 == 1 => {
                Value::Text(str::from_utf8(values.split_off(..(kind - 13) / 2)?).ok()?.to_owned().into())
            }
            _ => return None,
        });
    }
    values.is_empty().then_some(cells)
}

fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let mut number = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        number = number << 7 | i64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(number);
        }
    }
    Some(number << 8 | i64::from(*bytes.split_off_first()?))
}

fn number_at(bytes: &[u8], at: usize, width: usize) -> Option<u32> {
    Some(bytes.get(at..at + width)?.iter().fold(0, |number, byte| number << 8 | u32::from(*byte)))
}
