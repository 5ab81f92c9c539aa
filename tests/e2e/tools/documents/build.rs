//! Builds the smallest documents that their formats allow.

use std::io::Write;

use flate2::write::DeflateEncoder;
use flate2::{Compression, Crc};

const OFFICE: &str = "http://schemas.openxmlformats.org";

pub enum Page {
    /// These drawing instructions may use the fonts `Latin`, `Chinese` and `Japanese`.
    Drawn(String),
    Scan,
    Damaged,
    /// Its instructions unpack to a GiB.
    Bomb,
}

pub fn text_page(text: &str) -> Page {
    Page::Drawn(format!("BT /Latin 10 Tf 20 700 Td ({text}) Tj ET"))
}

pub fn pdf(pages: impl IntoIterator<Item = Page>) -> Vec<u8> {
    pdf_with(pages, "")
}

pub fn locked_pdf() -> Vec<u8> {
    let hash = "ab".repeat(32);
    let lock = format!("/ID[<01><01>]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O<{hash}>/U<{hash}>>>");
    pdf_with([text_page("Secret")], &lock)
}

fn pdf_with(pages: impl IntoIterator<Item = Page>, trailer: &str) -> Vec<u8> {
    let stream = |keys: &str, data: &[u8]| {
        [format!("<<{keys}/Length {}>>stream\n", data.len()).as_bytes(), data, b"\nendstream"].concat()
    };
    // Like those of many real files, these fonts have a standard encoding, and no map to Unicode.
    let asian = |encoding, collection| {
        format!(
            "<</Subtype/Type0/BaseFont/Song/Encoding/{encoding}/DescendantFonts[<</Subtype/CIDFontType0/BaseFont/Song\
             /CIDSystemInfo<</Registry(Adobe)/Ordering({collection})/Supplement 2>>>>]>>"
        )
    };
    let (chinese, japanese) = (asian("UniGB-UCS2-H", "GB1"), asian("90ms-RKSJ-H", "Japan1"));
    let fonts = format!("/Latin<</Subtype/Type1/BaseFont/Helvetica>>/Chinese{chinese}/Japanese{japanese}");
    let picture = stream("/Subtype/Image/Width 2/Height 1/ColorSpace/DeviceGray/BitsPerComponent 8", &[0, 200]);
    let (mut objects, mut kids) = (vec![b"<</Type/Catalog/Pages 2 0 R>>".to_vec(), Vec::new(), picture], Vec::new());
    for page in pages {
        // A narrow page is quick to draw.
        let width = if matches!(page, Page::Scan) { 50 } else { 600 };
        objects.push(match page {
            Page::Drawn(instructions) => stream("", instructions.as_bytes()),
            Page::Scan => stream("", b"50 0 0 800 0 0 cm /Scan Do"),
            Page::Damaged => stream("/Filter/ASCIIHexDecode", b"not hex"),
            Page::Bomb => stream("/Filter/FlateDecode", &[b"\x78\x9c", &*a_gib_deflated()].concat()),
        });
        objects.push(
            format!("<</Type/Page/Parent 2 0 R/MediaBox[0 0 {width} 800]/Contents {} 0 R>>", objects.len()).into(),
        );
        kids.push(format!("{} 0 R ", objects.len()));
    }
    let resources = format!("<</Font<<{fonts}>>/XObject<</Scan 3 0 R>>>>");
    objects[1] = format!("<</Type/Pages/Kids[{}]/Count {}/Resources{resources}>>", kids.concat(), kids.len()).into();
    let size = objects.len() + 1;
    let (mut file, mut table) = (b"%PDF-1.4\n".to_vec(), format!("xref\n0 {size}\n0000000000 65535 f \n"));
    for (number, object) in (1..).zip(objects) {
        table += &format!("{:010} 00000 n \n", file.len());
        file.extend([format!("{number} 0 obj\n").as_bytes(), &object, b"\nendobj\n"].concat());
    }
    table += &format!("trailer\n<</Size {size}/Root 1 0 R{trailer}>>\nstartxref\n{}\n%%EOF", file.len());
    [file, table.into()].concat()
}

/// A flushed block that refers to nothing before it can be repeated, so only one MiB is really compressed.
fn a_gib_deflated() -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(&[b' '; 1 << 20]).unwrap();
    encoder.flush().unwrap();
    [&encoder.get_ref().repeat(1024), &b"\x03\0"[..]].concat()
}

struct Entry<'a> {
    name: &'a str,
    is_deflated: bool,
    data: &'a [u8],
    size: u32,
}

pub fn zip(parts: &[(&str, &str)]) -> Vec<u8> {
    archive(parts.iter().map(|(name, text)| Entry {
        name,
        is_deflated: false,
        data: text.as_bytes(),
        size: text.len() as u32,
    }))
}

/// A Word document that unpacks to a GiB, and may claim another size.
pub fn zip_bomb(claimed_size: Option<u32>) -> Vec<u8> {
    let size = claimed_size.unwrap_or(1 << 30);
    archive([Entry { name: "word/document.xml", is_deflated: true, data: &a_gib_deflated(), size }])
}

fn archive<'a>(entries: impl IntoIterator<Item = Entry<'a>>) -> Vec<u8> {
    let (mut file, mut index, mut count) = (Vec::new(), Vec::new(), 0_u16);
    for Entry { name, is_deflated, data, size } in entries {
        let mut crc = Crc::new();
        crc.update(data);
        let sizes = [crc.sum(), data.len() as u32, size, name.len() as u32].map(u32::to_le_bytes).concat();
        let header = [&[20, 0, 0, 0, 8 * u8::from(is_deflated), 0, 0, 0, 33, 0][..], &sizes].concat();
        let offset = (file.len() as u32).to_le_bytes();
        index.extend([&b"PK\x01\x02\x14\0"[..], &header, &[0; 10], &offset, name.as_bytes()].concat());
        file.extend([&b"PK\x03\x04"[..], &header, name.as_bytes(), data].concat());
        count += 1;
    }
    let place = [index.len() as u32, file.len() as u32].map(u32::to_le_bytes).concat();
    [&file[..], &index, b"PK\x05\x06\0\0\0\0", &count.to_le_bytes().repeat(2), &place, &[0, 0]].concat()
}

/// Each link is a kind and a target, and has the id `r` and its index.
fn links(links: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let link = |(index, (kind, target))| {
        format!(
            "<Relationship Id='r{index}' Type='{OFFICE}/officeDocument/2006/relationships/{kind}' Target='{target}'/>"
        )
    };
    let links = String::from_iter(links.into_iter().enumerate().map(link));
    format!("<Relationships xmlns='{OFFICE}/package/2006/relationships'>{links}</Relationships>")
}

fn zip_owned(parts: Vec<(String, String)>) -> Vec<u8> {
    zip(&Vec::from_iter(parts.iter().map(|(name, text)| (name.as_str(), text.as_str()))))
}

pub fn docx(body: &str, other_parts: &[(&str, &str)]) -> Vec<u8> {
    let main =
        format!("<w:document xmlns:w='{OFFICE}/wordprocessingml/2006/main'><w:body>{body}</w:body></w:document>");
    zip(&[&[("word/document.xml", main.as_str())], other_parts].concat())
}

pub fn pptx(slides: &[&str]) -> Vec<u8> {
    let names = format!(
        "xmlns:p='{OFFICE}/presentationml/2006/main' xmlns:a='{OFFICE}/drawingml/2006/main' \
         xmlns:r='{OFFICE}/officeDocument/2006/relationships'"
    );
    let list = String::from_iter((0..slides.len()).map(|index| format!("<p:sldId r:id='r{index}'/>")));
    let targets = links((0..slides.len()).map(|index| ("slide", format!("slides/{index}.xml"))));
    let main = format!("<p:presentation {names}><p:sldIdLst>{list}</p:sldIdLst></p:presentation>");
    let mut parts = vec![("ppt/presentation.xml".into(), main), ("ppt/_rels/presentation.xml.rels".into(), targets)];
    for (index, text) in slides.iter().enumerate() {
        let shape = format!("<p:sp><p:txBody><a:p><a:r><a:t>{text}</a:t></a:r></a:p></p:txBody></p:sp>");
        let slide = format!("<p:sld {names}><p:cSld><p:spTree>{shape}</p:spTree></p:cSld></p:sld>");
        parts.extend([
            (format!("ppt/slides/{index}.xml"), slide),
            (format!("ppt/slides/_rels/{index}.xml.rels"), links([])),
        ]);
    }
    zip_owned(parts)
}

/// Each sheet is a name and its rows. Styles 1 to 7 are a date, a date and time, a Chinese date, a percentage, five
/// digits, euros and a duration.
pub fn xlsx(sheets: &[(&str, &str)]) -> Vec<u8> {
    xlsx_linked(sheets, None)
}

/// The first cell of each sheet links to `address`.
pub fn xlsx_linked(sheets: &[(&str, &str)], address: Option<&str>) -> Vec<u8> {
    let names =
        format!("xmlns='{OFFICE}/spreadsheetml/2006/main' xmlns:r='{OFFICE}/officeDocument/2006/relationships'");
    let list = sheets.iter().enumerate().map(|(index, (name, _))| format!("<sheet name='{name}' r:id='r{index}'/>"));
    let targets = links((0..sheets.len()).map(|index| ("worksheet", format!("worksheets/{index}.xml"))));
    let codes = "<numFmt numFmtId='164' formatCode='00000'/><numFmt numFmtId='165' formatCode='#,##0.00 [$€-407]'/>";
    let styles = [0, 14, 22, 31, 10, 164, 165, 46].map(|id| format!("<xf numFmtId='{id}'/>")).concat();
    let styles = format!("<styleSheet {names}><numFmts>{codes}</numFmts><cellXfs>{styles}</cellXfs></styleSheet>");
    let mut parts = vec![
        ("_rels/.rels".into(), links([("officeDocument", "xl/workbook.xml".into())])),
        (
            "xl/workbook.xml".into(),
            format!("<workbook {names}><sheets>{}</sheets></workbook>", String::from_iter(list)),
        ),
        ("xl/_rels/workbook.xml.rels".into(), targets),
        ("xl/styles.xml".into(), styles),
    ];
    for (index, (_, rows)) in sheets.iter().enumerate() {
        let link = if address.is_some() { "<hyperlinks><hyperlink ref='A1' r:id='r0'/></hyperlinks>" } else { "" };
        let sheet = format!("<worksheet {names}><sheetData>{rows}</sheetData>{link}</worksheet>");
        parts.extend(
            address.map(|it| (format!("xl/worksheets/_rels/{index}.xml.rels"), links([("hyperlink", it.into())]))),
        );
        parts.push((format!("xl/worksheets/{index}.xml"), sheet));
    }
    zip_owned(parts)
}

pub fn odt(body: &str) -> Vec<u8> {
    let names =
        ["office", "text"].map(|it| format!("xmlns:{it}='urn:oasis:names:tc:opendocument:xmlns:{it}:1.0' ")).concat();
    let body = format!("<office:body><office:text>{body}</office:text></office:body>");
    let content = format!("<office:document-content {names}>{body}</office:document-content>");
    zip(&[("mimetype", "application/vnd.oasis.opendocument.text"), ("content.xml", &content)])
}

/// A workbook with one row.
pub fn ods(cells: &str) -> Vec<u8> {
    let names =
        ["office", "table", "text"].map(|it| format!("xmlns:{it}='urn:oasis:names:tc:opendocument:xmlns:{it}:1.0' "));
    let sheet = format!("<table:table table:name='Hours'><table:table-row>{cells}</table:table-row></table:table>");
    let body = format!("<office:body><office:spreadsheet>{sheet}</office:spreadsheet></office:body>");
    let names = names.concat() + "xmlns:xlink='http://www.w3.org/1999/xlink'";
    let content = format!("<office:document-content {names}>{body}</office:document-content>");
    let kind = ("mimetype", "application/vnd.oasis.opendocument.spreadsheet");
    zip(&[kind, ("META-INF/manifest.xml", "<manifest:manifest/>"), ("content.xml", &content)])
}

pub fn epub(body: &str) -> Vec<u8> {
    let container = "<container xmlns='urn:oasis:names:tc:opendocument:xmlns:container'><rootfiles>\
                     <rootfile full-path='book.opf'/></rootfiles></container>";
    let book = "<package xmlns='http://www.idpf.org/2007/opf'><metadata xmlns:dc='http://purl.org/dc/elements/1.1/'>\
                <dc:creator>Ann</dc:creator></metadata><manifest><item id='a' href='a.xhtml' \
                media-type='application/xhtml+xml'/></manifest><spine><itemref idref='a'/></spine></package>";
    let chapter = format!("<html xmlns='http://www.w3.org/1999/xhtml'><body>{body}</body></html>");
    let kind = ("mimetype", "application/epub+zip");
    zip(&[kind, ("META-INF/container.xml", container), ("book.opf", book), ("a.xhtml", &chapter)])
}
