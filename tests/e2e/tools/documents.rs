//! Documents and text encodings, through `read_file`, `web_fetch` and attachments. Each test builds its own files.

mod build;

use serde_json::{Value, json};

use self::build::{Page, docx, pdf, pptx, text_page, xlsx, zip};
use super::{call, with_config};
use crate::contract::files::document;
use crate::contract::stage::{MEMBER, Stage};
use crate::fakes::Server;
use crate::fakes::model::Reply;
use crate::fakes::telegram::Telegram;
use crate::world::World;

const FILE: &str = "workspace/files/file";

/// The file's name has no extension, so only its bytes tell its format.
fn save(world: &World, bytes: impl AsRef<[u8]>) {
    world.write(FILE, "");
    std::fs::write(world.home().join(FILE), bytes).unwrap();
}

async fn on_file(world: &World, tool: &str, mut arguments: Value) -> String {
    arguments["path"] = "file".into();
    world.owner().ask("/new").await;
    world.model.script([Reply::call(tool, arguments), Reply::text("Done.")]);
    world.owner().exchange("go", "Done.").await;
    world.model.requests().pop().unwrap().results().pop().unwrap().to_owned()
}

async fn read(world: &World, bytes: impl AsRef<[u8]>) -> String {
    save(world, bytes);
    on_file(world, "read_file", json!({})).await
}

fn pictures_shown(world: &World) -> usize {
    world.model.requests().pop().unwrap().images()
}

fn paragraph(text: &str) -> String {
    format!("<w:p><w:r><w:t>{text}</w:t></w:r></w:p>")
}

#[tokio::test]
async fn each_kind_of_document_becomes_markdown() {
    let world = World::started().await;
    let bold = |text| format!("<w:r><w:rPr><w:b/></w:rPr><w:t>{text}</w:t></w:r>");
    let row = |a, b| format!("<w:tr><w:tc>{}</w:tc><w:tc>{}</w:tc></w:tr>", paragraph(a), paragraph(b));
    let body =
        format!("<w:p>{}{}</w:p><w:tbl>{}{}</w:tbl>", bold("Le"), bold("ase"), row("Item", "Sum"), row("a|b", "9"));
    let comment = format!("<w:comment w:author='Ann'>{}</w:comment>", paragraph("Too high"));
    assert_eq!(
        read(&world, docx(&body, &[("word/comments.xml", &comment), ("word/header1.xml", &paragraph("Acme"))])).await,
        "**Lease**\n\n| Item | Sum |\n| --- | --- |\n| a\\|b | 9 |\n\n[Comments]\nAnn: Too high\n\n[Page header]\nAcme"
    );
    assert_eq!(read(&world, pptx(&["Plan", "Costs"])).await, "[Slide 1]\n\nPlan\n\n[Slide 2]\n\nCosts");
    assert_eq!(read(&world, build::odt("<text:h>Käse</text:h><text:p>Tea</text:p>")).await, "# Käse\n\nTea");
    assert_eq!(
        read(&world, build::epub("<h2>One</h2><ol><li>Tea</li></ol>")).await,
        "## One\n\n1. Tea\n\n[About this book]\ncreator: Ann"
    );
    assert_eq!(read(&world, r"{\rtf1\ansi\ansicpg1252 K\'e4se {\b now}\par}").await, "Käse **now**");
}

#[tokio::test]
async fn powers_hyphens_symbols_and_form_fields_are_not_lost() {
    let world = World::started().await;
    let field = |data: &str| {
        let begin = format!("<w:fldChar w:fldCharType='begin'><w:ffData>{data}</w:ffData></w:fldChar>");
        format!("{begin}</w:r><w:r><w:fldChar w:fldCharType='end'/>")
    };
    let runs = [
        "<w:t>10</w:t></w:r><w:r><w:rPr><w:vertAlign w:val='superscript'/></w:rPr><w:t>6</w:t>".to_owned(),
        "<w:t>1</w:t><w:noBreakHyphen/><w:t>2</w:t>".to_owned(),
        "<w:sym w:font='Symbol' w:char='F06D'/>".to_owned(),
        field("<w:checkBox><w:default w:val='0'/><w:checked/></w:checkBox>"),
        field("<w:checkBox><w:default w:val='0'/></w:checkBox>"),
        field("<w:ddList><w:result w:val='1'/><w:listEntry w:val='A'/><w:listEntry w:val='B&amp;B'/></w:ddList>"),
    ];
    let body = runs.map(|run| format!("<w:p><w:r>{run}</w:r></w:p>")).concat();
    let expected = "10^6\n\n1-2\n\n[Character F06D of the font Symbol]\n\n[x]\n\n[ ]\n\nB&B";
    assert_eq!(read(&world, docx(&body, &[])).await, expected);

    let form = "<office:forms><form:form xmlns:form='urn:oasis:names:tc:opendocument:xmlns:form:1.0'>\
                <form:text form:name='City' form:current-value='Bonn'/>\
                <form:checkbox form:label='Vegan' form:current-state='checked'/></form:form></office:forms>";
    let text = read(&world, build::odt(&format!("{form}<text:p>Order</text:p>"))).await;
    assert_eq!(text, "Order\n\n[Form fields]\nCity: Bonn\nVegan: checked");
}

#[tokio::test]
async fn a_sheet_keeps_its_name_its_dates_and_what_its_numbers_mean() {
    let world = World::started().await;
    let number = |(format, value): (usize, &str)| format!("<c s='{format}'><v>{value}</v></c>");
    let formats = [(1, "46023"), (2, "46023.75"), (3, "46023"), (4, "0.075"), (5, "501"), (6, "3.2"), (7, "1.5")];
    let rows = format!(
        "<row hidden='1'>{}<c><v>0.30000000000000004</v></c><c><f>SUM(A1:B1)</f></c></row>",
        String::from_iter(formats.map(number))
    );
    assert_has!(
        read(&world, xlsx(&[("Garden", &rows)])).await,
        "## Garden\n\n| 2026-01-01 | 2026-01-01 18:00:00 | 2026-01-01 | 7.5% | 00501 | 3.2 € | 36:00:00 | 0.3 | =SUM(A1:B1) |"
    );
}

#[tokio::test]
async fn a_long_document_or_workbook_is_read_a_part_at_a_time() {
    let world = World::started().await;
    let lines = Vec::from_iter((0..1500).map(|number| format!("Clause 第{number}")));
    save(&world, docx(&String::from_iter(lines.iter().map(|line| paragraph(line))), &[]));
    let first = on_file(&world, "read_file", json!({})).await;
    let (start, note) = first.split_once("\n[Bytes").unwrap();
    assert_has!(note, &format!("call read_file with offset {}.", start.len()));
    let rest = on_file(&world, "read_file", json!({"offset": start.len()})).await;
    assert_eq!(format!("{start}{rest}"), lines.join("\n\n"));

    let rows = "<row><c><v>123456789</v></c></row>".repeat(2000);
    assert_has!(read(&world, xlsx(&[("Log", &rows), ("Sum", "<row><c><v>7</v></c></row>")])).await, "2 \"Sum\"");
    assert_eq!(on_file(&world, "read_file", json!({"page": 2})).await, "## Sum\n\n| 7 |\n| --- |");
}

#[tokio::test]
async fn a_pdf_keeps_its_words_its_scripts_and_its_tables() {
    let world = World::started().await;
    let at = |x: u32, y: u32, text: &str| format!("BT /Latin 10 Tf {x} {y} Td ({text}) Tj ET ");
    let columns = [(20, "Item"), (120, "Debit"), (220, "Credit")].map(|(x, text)| at(x, 700, text)).concat();
    let column = |x, words: &str| String::from_iter((0..4).map(|line| at(x, 700 - 12 * line, words)));
    let (left, right) = ("the first column of an article", "and the one that is beside it");
    for (drawn, expected) in [
        ("BT /Latin 10 Tf 20 700 Td [(B) -40 (ea) 60 (utiful) -300 (day)] TJ ET".into(), "Beautiful day"),
        ("BT /Latin 10 Tf 3 Tc 20 700 Td [(SPACED) -400 (TITLE)] TJ ET".into(), "SPACED TITLE"),
        ("BT /Latin 10 Tf 20 700 Td (556) Tj /Latin 6 Tf 4 Ts (2) Tj ET".into(), "556²"),
        ("BT /Latin 10 Tf 20 700 Td [(K\\310) 444 (ase)] TJ ET".into(), "Käse"),
        ("BT /Chinese 10 Tf 20 700 Td <660e5929> Tj ET".into(), "明天"),
        ("BT /Japanese 10 Tf 20 700 Td <93fa967b> Tj ET".into(), "日本"),
        (format!("/Span <</ActualText <feff0915093f>>> BDC {} EMC", at(20, 700, "ik")), "कि"),
        (at(20, 700, "Bold") + &at(20, 700, "Bold"), "Bold"),
        (column(20, left) + &column(300, right), &[left, right].map(|line| [line; 4].join("\n")).join("\n\n")),
        // The last amount is drawn first, and the row's empty cell is not drawn at all.
        (at(220, 685, "950") + &columns + &at(20, 685, "Rent"), "| Item | Debit | Credit |\n| Rent |  | 950 |"),
    ] {
        assert_eq!(read(&world, pdf([Page::Drawn(drawn)])).await, expected);
    }
}

#[tokio::test]
async fn a_pdf_page_that_fails_costs_only_that_page() {
    let world = World::started().await;
    let text = read(&world, pdf([text_page("One"), Page::Damaged, text_page("Three")])).await;
    assert_eq!(text, "[Page 1]\nOne\n\n[Page 2]\n[This page is damaged, and could not be read.]\n\n[Page 3]\nThree");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_pdf_page_that_needs_too_much_memory_costs_only_that_page() {
    let world = World::started().await;
    let text = read(&world, pdf([text_page("One"), Page::Bomb, text_page("Three")])).await;
    assert_has!(text, "One\n[Page 2 of 3 could not be read: it needs more than the limit of 512 MiB");
    assert_has!(text, "call read_file with page 3");
    assert_eq!(on_file(&world, "read_file", json!({"page": 3})).await, "[Page 3]\nThree");
}

#[tokio::test]
async fn scanned_pages_are_shown_a_few_at_a_time() {
    let world = World::started().await;
    let text = read(&world, pdf([text_page("Overleaf"), Page::Scan, text_page("Signed")])).await;
    assert_has!(text, "Overleaf\n\n[Page 2 is a scan or a drawing, and is shown as a picture.]\n\n[Page 3]\nSigned");
    assert_eq!(pictures_shown(&world), 1);
    assert_has!(on_file(&world, "read_file", json!({"look": 3})).await, "Page 3");
    assert_eq!(pictures_shown(&world), 1);

    assert_has!(read(&world, pdf((0..5).map(|_| Page::Scan))).await, "call read_file with page 5");
    assert_eq!(pictures_shown(&world), 4);
    assert_has!(on_file(&world, "read_file", json!({"page": 5})).await, "Page 5 is a scan");
    assert_eq!(pictures_shown(&world), 1);
}

#[tokio::test]
async fn any_page_of_five_thousand_is_read_without_the_others() {
    let world = World::started().await;
    // Parsing the page in the middle would end the process.
    let page = |number| if number == 2500 { Page::Bomb } else { text_page(&format!("Rule {number} of the club")) };
    let text = read(&world, pdf((1..=5000).map(page))).await;
    assert!(text.starts_with("[Page 1]\nRule 1 of") && text.contains(" of 5000. To continue"), "{text}");
    assert_eq!(on_file(&world, "read_file", json!({"page": 5000})).await, "[Page 5000]\nRule 5000 of the club");
    assert_has!(on_file(&world, "read_file", json!({"page": 5001})).await, "ends at page 5000");
}

#[tokio::test]
async fn a_file_that_cannot_be_read_names_the_cause() {
    let world = World::started().await;
    let whole = docx(&paragraph("Lease"), &[]);
    for (bytes, cause) in [
        (build::zip_bomb(None), "it unpacks to 1024 MiB, and the limit is 500 MiB"),
        (build::zip_bomb(Some(100)), "Could not read file: "),
        (whole[..whole.len() / 2].to_vec(), "damaged or incomplete"),
        (zip(&[("a.txt", "a")]), "It is a ZIP archive"),
        (build::locked_pdf(), "locked with a password"),
    ] {
        assert_has!(read(&world, bytes).await, cause);
    }
}

#[tokio::test]
async fn a_member_gets_documents_read_as_attachments_and_from_the_web() {
    let book = || xlsx(&[("Budget", "<row><c t='inlineStr'><is><t>Hose</t></is></c><c><v>42</v></c></row>")]);
    let stage = Stage::<Telegram>::started().await;
    stage.private(MEMBER).send("", vec![document("budget.xlsx", book())]);
    assert_has!(stage.world.model.request(1).await.last_text(), "## Budget\n\n| Hose | 42 |");
    stage.private(MEMBER).sees("budget.xlsx").await;
    stage.private(MEMBER).send("", vec![document("prices.csv", *b"K\xe4se;3,20 \x80\r\nM\xfcsli;2,10 \x80\r\n")]);
    assert_has!(stage.world.model.request(2).await.last_text(), "Käse;3,20 €");

    let server = Server::start(axum::Router::new().fallback(async || pdf([text_page("One"), text_page("Two")])));
    let world = with_config(&[("web.allow_hosts", &format!("['{}']", &server.url()["http://".len()..]))]).await;
    let text = call(&world, &world.owner(), "web_fetch", json!({"url": server.url(), "page": 2})).await;
    assert!(text.contains("[Page 2]\nTwo") && !text.contains("One"), "{text}");
}

#[tokio::test]
async fn text_in_another_encoding_is_read_searched_and_changed_in_that_encoding() {
    let world = World::started().await;
    let western = |text: &str| Vec::from_iter(text.chars().map(|it| if it == '€' { 0x80 } else { it as u8 }));
    let little = |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes));
    let big = |text: &str| Vec::from_iter(format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes));
    let saved = || std::fs::read(world.home().join(FILE)).unwrap();
    for encode in [little, big, western] {
        assert_has!(read(&world, encode("Käse;3,20 €\r\nMüsli;2,10 €\r\n")).await, "Käse;3,20 €\r\nMüsli;2,10 €");
        assert_has!(on_file(&world, "search_files", json!({"pattern": "müsli"})).await, "file:2: Müsli;2,10 €");
        on_file(&world, "edit_file", json!({"old": "Käse", "new": "Öl"})).await;
        on_file(&world, "write_file", json!({"content": "Tee;1 €", "append": true})).await;
        assert_eq!(saved(), encode("Öl;3,20 €\r\nMüsli;2,10 €\r\nTee;1 €"));
    }
    let before = saved();
    assert_has!(on_file(&world, "edit_file", json!({"old": "Tee", "new": "茶"})).await, "which has no '茶'");
    assert_eq!(saved(), before);
    // Its first pages are also valid UTF-8.
    save(&world, western(&format!("{}Käse und Müsli", "a line\n".repeat(20_000))));
    assert_has!(on_file(&world, "read_file", json!({"line": 20_001})).await, "Käse und Müsli");
}

#[tokio::test]
async fn an_rtf_file_keeps_its_headers_and_footers() {
    let world = World::started().await;
    let margins = r"{\headerl \par}{\headerr\pard K\'e4se {\f0 Ltd}\par}{\footer Draft\par}";
    let file = [r"{\rtf1\ansi\ansicpg1252{\fonttbl{\f0 Arial;}}\headery720", margins, r"\pard Lease\par}"].concat();
    assert_eq!(read(&world, file).await, "Lease\n\n[Page footer]\nDraft\n\n[Page header]\nKäse Ltd");
}

#[tokio::test]
async fn a_sheet_keeps_its_links_and_an_opendocument_time_reads_as_one() {
    let world = World::started().await;
    let row = "<row><c t='inlineStr'><is><t>Hose</t></is></c></row>";
    let book = build::xlsx_linked(&[("Garden", row)], Some("https://a.example/hose"));
    assert_has!(read(&world, book).await, "| Hose (https://a.example/hose) |");

    let cells = "<table:table-cell office:value-type='time' office:time-value='PT36H00M00S'/>\
                 <table:table-cell office:value-type='date' office:date-value='2026-01-01T18:00:00'/>\
                 <table:table-cell office:value-type='string'><text:p>\
                 <text:a xlink:href='https://a.example/hose'>Hose</text:a></text:p></table:table-cell>";
    let text = read(&world, build::ods(cells)).await;
    assert_has!(text, "| 36:00:00 | 2026-01-01 18:00:00 | Hose |");
    assert_has!(text, "[Links]\nHose (https://a.example/hose)");
}

#[tokio::test]
async fn utf8_with_a_damaged_byte_is_never_written_to_in_another_encoding() {
    let world = World::started().await;
    let damaged = ["Käse und Müsli ".as_bytes(), b"\xe4 Tee".as_slice()].concat();
    save(&world, &damaged);
    assert_has!(on_file(&world, "write_file", json!({"content": "Öl", "append": true})).await, "damaged bytes");
    assert_has!(on_file(&world, "edit_file", json!({"old": "Tee", "new": "Öl"})).await, "damaged bytes");
    on_file(&world, "write_file", json!({"content": "!", "append": true})).await;
    assert_eq!(std::fs::read(world.home().join(FILE)).unwrap(), [damaged.as_slice(), b"!".as_slice()].concat());
}
