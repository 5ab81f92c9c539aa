//! Runs a page's drawing instructions without drawing anything, and records each glyph with its place and its text.

use hayro::hayro_interpret::font::{Glyph as FontGlyph, GlyphRun};
use hayro::hayro_interpret::hayro_cmap::{BfString, WritingMode};
use hayro::hayro_interpret::{
    BlendMode, ClipPath, Context, Device, DrawMode, DrawProps, Image, ImageDrawProps, InterpreterCache,
    InterpreterSettings, SoftMask, TransformExt, interpret_page,
};
use hayro::hayro_syntax::object::{self, Dict};
use hayro::hayro_syntax::page::Page;
use hayro::kurbo::{Affine, BezPath, Rect, Vec2};

/// A glyph's outline and its width are given in thousandths of the font's size.
const UNITS_PER_EM: f64 = 1000.0;

/// This is the text of a glyph whose font does not say which character it is.
pub const UNKNOWN: &str = "\u{fffd}";

/// Its coordinates are turned so that its line runs along x, and the next line has a greater y.
#[derive(Clone)]
pub struct Glyph {
    pub text: String,
    /// The direction of its line on the page, in quarter turns.
    pub turns: u8,
    pub left: f64,
    pub right: f64,
    pub baseline: f64,
    /// The font's size.
    pub size: f64,
}

/// What a page draws.
#[derive(Default)]
pub struct Contents {
    pub glyphs: Vec<Glyph>,
    /// The part of the page that pictures cover, where 1 is all of it.
    pub picture_share: f64,
    /// How many lines and curves it draws, apart from rectangles.
    pub shapes: usize,
}

pub fn contents_of<'a>(page: &Page<'a>, cache: &InterpreterCache<'a>, settings: &InterpreterSettings) -> Contents {
    let (width, height) = page.render_dimensions();
    let (area, upright) = (Rect::new(0.0, 0.0, width.into(), height.into()), page.initial_transform(true).to_kurbo());
    let mut recorder = Recorder { page_area: area.area(), ..Recorder::default() };
    interpret_page(page, &mut Context::new(upright, area, cache, page.xref(), settings.clone()), &mut recorder);
    recorder.contents
}

/// Decodes a string that is not drawn, such as a comment. It is UTF-16 with a byte order mark, or nearly Latin-1.
pub fn text_string(string: &object::String<'_>) -> String {
    encoding_rs::WINDOWS_1252.decode(string.as_bytes()).0.into_owned()
}

#[derive(Default)]
struct Recorder {
    contents: Contents,
    page_area: f64,
    /// The index of the first glyph of the last run.
    last_run: usize,
    /// The open marked spans. One that has an `ActualText` holds it, with the index of its first glyph.
    spans: Vec<Option<(String, usize)>>,
}

impl Recorder {
    /// Outlined, shadowed and falsely bold text is drawn twice in nearly the same place.
    fn drop_if_repeated(&mut self, start: usize) {
        let glyphs = &mut self.contents.glyphs;
        let (before, run) = (glyphs.get(self.last_run..start).unwrap_or_default(), &glyphs[start..]);
        let is_same = |(a, b): (&Glyph, &Glyph)| {
            a.text == b.text && (a.left - b.left).hypot(a.baseline - b.baseline) < 0.1 * a.size
        };
        if before.len() == run.len() && before.iter().zip(run).all(is_same) {
            glyphs.truncate(start);
        } else {
            self.last_run = start;
        }
    }
}

impl<'a> Device<'a> for Recorder {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, 'a>, props: DrawProps<'a>, _: &DrawMode) {
        let (start, is_vertical) = (self.contents.glyphs.len(), run.writing_mode() == WritingMode::Vertical);
        for glyph in run.glyphs() {
            let text = glyph.as_unicode().map(|text| match text {
                BfString::Char(character) => character.into(),
                BfString::String(text) => text,
            });
            let text = text.filter(|text| !text.starts_with(|it: char| it.is_control() && !it.is_whitespace()));
            let width = match &**glyph {
                FontGlyph::Outline(glyph) => glyph.advance_width(),
                FontGlyph::Type3(glyph) => glyph.advance_width(),
            };
            let text = text.unwrap_or_else(|| UNKNOWN.into());
            let width = f64::from(width.unwrap_or_default()) / UNITS_PER_EM;
            self.contents.glyphs.push(place(text, props.transform * glyph.transform(), width, is_vertical));
        }
        if matches!(run.glyphs().first().map(|glyph| &**glyph), Some(FontGlyph::Type3(_))) {
            correct_sizes(&mut self.contents.glyphs[start..]);
        }
        self.drop_if_repeated(start);
    }

    fn begin_marked_content(&mut self, _: &[u8], properties: Option<&Dict<'_>>) {
        let actual_text = properties.and_then(|it| it.get::<object::String<'_>>(b"ActualText"));
        self.spans.push(actual_text.map(|text| (text_string(&text), self.contents.glyphs.len())));
    }

    /// A span's `ActualText` replaces its glyphs. Scripts such as Devanagari are drawn in another order than written.
    fn end_marked_content(&mut self) {
        let Some((text, start)) = self.spans.pop().flatten() else { return };
        let glyphs = &mut self.contents.glyphs;
        let whole = glyphs.drain(start.min(glyphs.len())..).reduce(|whole, next| Glyph {
            left: whole.left.min(next.left),
            right: whole.right.max(next.right),
            ..whole
        });
        glyphs.extend(whole.map(|whole| Glyph { text, ..whole }));
    }

    fn draw_image(&mut self, image: Image<'a, '_>, props: ImageDrawProps<'a>) {
        let pixels = f64::from(image.width()) * f64::from(image.height());
        self.contents.picture_share += props.transform.determinant().abs() * pixels / self.page_area;
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'a>, _: &DrawMode) {
        self.contents.shapes += 1;
    }

    fn draw_rect(&mut self, _: &Rect, _: DrawProps<'a>, _: &DrawMode) {}
    fn push_clip_path(&mut self, _: &ClipPath) {}
    fn push_clip_rect(&mut self, _: &Rect) {}
    fn pop_clip(&mut self) {}
    fn push_transparency_group(&mut self, _: f32, _: Option<SoftMask<'a>>, _: BlendMode, _: bool, _: bool) {}
    fn pop_transparency_group(&mut self) {}
}

/// `width` is a fraction of the font's size.
fn place(text: String, transform: Affine, width: f64, is_vertical: bool) -> Glyph {
    let [a, b, c, d, x, y] = transform.as_coeffs();
    let (along, up) = (Vec2::new(a, b) * UNITS_PER_EM, Vec2::new(c, d) * UNITS_PER_EM);
    let (direction, width) = if is_vertical { (-up, up.length()) } else { (along, along.length() * width) };
    let turns = match (direction.x.abs() >= direction.y.abs(), direction.x + direction.y >= 0.0) {
        (true, true) => 0,
        (false, true) => 1,
        (true, false) => 2,
        (false, false) => 3,
    };
    // The line's own direction is used, and not the nearest quarter turn, so that slanted text has one baseline.
    let (origin, direction) = (Vec2::new(x, y), direction / direction.length().max(f64::MIN_POSITIVE));
    let (left, baseline) = (direction.dot(origin), direction.cross(origin));
    Glyph { text, turns, left, right: left + width, baseline, size: up.length() }
}

/// A Type 3 font may use any unit, so its nominal size can be far from the size of its letters.
fn correct_sizes(run: &mut [Glyph]) {
    let estimate = 2.0 * run.iter().map(|glyph| glyph.right - glyph.left).sum::<f64>() / run.len() as f64;
    for glyph in run.iter_mut().filter(|glyph| estimate > 0.0 && !(0.3..3.0).contains(&(estimate / glyph.size))) {
        glyph.size = estimate;
    }
}
