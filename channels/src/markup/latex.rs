//! Writes simple LaTeX in Unicode, since no chat typesets it. A formula that needs more is shown as code.

use std::iter::Peekable;
use std::str::Chars;

/// A longer formula is left as it is, which bounds the search for its end.
const MAX_FORMULA_BYTES: usize = 1000;
const MAX_DEPTH: usize = 16;
const DELIMITERS: [(&str, &str); 4] = [("$$", "$$"), ("$", "$"), (r"\(", r"\)"), (r"\[", r"\]")];
/// Each row has the characters that can be raised or lowered, and what they become.
const RAISED: (&str, &str) = ("0123456789+-=()nixkT°′", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁼⁽⁾ⁿⁱˣᵏᵀ°′");
const LOWERED: (&str, &str) = ("0123456789+-=()aeijkmntx", "₀₁₂₃₄₅₆₇₈₉₊₋₌₍₎ₐₑᵢⱼₖₘₙₜₓ");
/// Each command is followed by its sign.
const SIGNS: &str = "alpha α beta β gamma γ delta δ epsilon ε varepsilon ε zeta ζ eta η theta θ iota ι kappa κ \
    lambda λ mu μ nu ν xi ξ pi π rho ρ sigma σ tau τ phi φ varphi φ chi χ psi ψ omega ω Gamma Γ Delta Δ Theta Θ \
    Lambda Λ Pi Π Sigma Σ Phi Φ Psi Ψ Omega Ω times × cdot · div ÷ pm ± mp ∓ le ≤ leq ≤ ge ≥ geq ≥ ne ≠ neq ≠ lt < \
    gt > ll ≪ gg ≫ approx ≈ sim ∼ equiv ≡ propto ∝ infty ∞ sum ∑ prod ∏ int ∫ partial ∂ nabla ∇ to → rightarrow → \
    leftarrow ← leftrightarrow ↔ Rightarrow ⇒ implies ⇒ Leftrightarrow ⇔ iff ⇔ in ∈ notin ∉ subset ⊂ subseteq ⊆ \
    cup ∪ cap ∩ emptyset ∅ forall ∀ exists ∃ neg ¬ land ∧ lor ∨ circ ° degree ° prime ′ angle ∠ perp ⊥ mid | hbar ħ \
    ldots … cdots ⋯ dots …";
const FUNCTIONS: [&str; 12] = ["sin", "cos", "tan", "log", "ln", "exp", "lim", "min", "max", "det", "gcd", "mod"];

/// If `text` begins with a formula, returns that as Markdown, and the bytes that it took up.
pub(super) fn formula_at(before: &str, text: &str) -> Option<(String, usize)> {
    let (opening, closing) = DELIMITERS.into_iter().find(|(opening, _)| text.starts_with(opening))?;
    let rest = &text[opening.len()..];
    let source = &rest[..rest[..rest.floor_char_boundary(MAX_FORMULA_BYTES)].find(closing)?];
    let after = &rest[source.len() + closing.len()..];
    // Prices and a shell's variables have dollar signs too.
    let is_loose = source.trim() != source
        || source.contains('\n')
        || before.ends_with(|c: char| c.is_ascii_alphanumeric())
        || after.starts_with(|c: char| c.is_ascii_alphanumeric() || "{(".contains(c));
    if opening == "$" && is_loose || source.contains("\n\n") || source.contains('`') || !is_math(source, opening) {
        return None;
    }
    let one_line = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
    let escape = |c: char| c.is_ascii_punctuation().then_some('\\').into_iter().chain([c]);
    let markdown = match convert(&mut source.chars().peekable(), 0) {
        Some(plain) if !plain.trim().is_empty() => one_line(&plain).chars().flat_map(escape).collect(),
        _ => format!("`{}`", one_line(source)),
    };
    Some((markdown, text.len() - after.len()))
}

/// Without a command in it, a formula has no words, and has a sign that prose between such delimiters would not.
fn is_math(source: &str, opening: &str) -> bool {
    let has_command = source.split('\\').skip(1).any(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()));
    let has_word = source.split(|c: char| !c.is_alphabetic()).any(|word| word.len() > 3);
    let is_expression = opening == "$" && source.contains(|c: char| c.is_ascii_alphabetic());
    has_command
        || !has_word
            && (source.contains(['^', '_', '=']) || is_expression || opening == r"\(" && !source.trim().is_empty())
}

/// Converts up to the brace that ends the group. Returns `None` for whatever Unicode cannot show.
fn convert(source: &mut Peekable<Chars>, depth: usize) -> Option<String> {
    let mut plain = String::new();
    while source.peek().is_some_and(|c| *c != '}') {
        plain += &item(source, depth, plain.ends_with(|c: char| c.is_ascii_digit()))?;
    }
    (source.next().is_some() == (depth > 0)).then_some(plain)
}

/// Converts one character, group or command.
fn item(source: &mut Peekable<Chars>, depth: usize, follows_digit: bool) -> Option<String> {
    let depth = Some(depth + 1).filter(|depth| *depth <= MAX_DEPTH)?;
    Some(match source.next()? {
        '{' => convert(source, depth)?,
        '^' => shifted('^', &argument(source, depth)?, RAISED),
        '_' => shifted('_', &argument(source, depth)?, LOWERED),
        '\\' => command(source, depth, follows_digit)?,
        '~' => " ".into(),
        '&' | '}' => return None,
        c => c.into(),
    })
}

fn argument(source: &mut Peekable<Chars>, depth: usize) -> Option<String> {
    while source.next_if(|c| c.is_whitespace()).is_some() {}
    item(source, depth, false)
}

fn command(source: &mut Peekable<Chars>, depth: usize, follows_digit: bool) -> Option<String> {
    let name = String::from_iter(std::iter::from_fn(|| source.next_if(char::is_ascii_alphabetic)));
    Some(match &*name {
        "" => match source.next()? {
            ',' | ';' | ':' | ' ' => " ".into(),
            '!' => String::new(),
            c @ ('%' | '$' | '&' | '#' | '_' | '{' | '}') => c.into(),
            _ => return None,
        },
        "frac" | "dfrac" | "tfrac" => {
            let fraction = format!("{}/{}", grouped(&argument(source, depth)?), grouped(&argument(source, depth)?));
            // Without brackets, `1/2x` and `31/2` would be other numbers.
            if follows_digit || starts_with_factor(source.clone()) { format!("({fraction})") } else { fraction }
        }
        "sqrt" if source.peek() != Some(&'[') => format!("√{}", grouped(&argument(source, depth)?)),
        "text" | "textbf" | "mathrm" | "mathbf" | "mathit" | "operatorname" | "boxed" => argument(source, depth)?,
        "left" | "right" | "displaystyle" => String::new(),
        "quad" | "qquad" => " ".into(),
        name if FUNCTIONS.contains(&name) => name.into(),
        name => sign_of(name)?.into(),
    })
}

fn sign_of(command: &str) -> Option<&'static str> {
    SIGNS.split(' ').skip_while(|word| *word != command).nth(1)
}

/// Whether the rest of a formula starts with something that would seem to belong to a denominator before it.
fn starts_with_factor(mut rest: Peekable<Chars>) -> bool {
    match rest.find(|c| *c != ' ') {
        Some('\\') => {
            let name = String::from_iter(rest.take_while(char::is_ascii_alphabetic));
            let is_operator = sign_of(&name).is_some_and(|sign| !sign.starts_with(char::is_alphabetic));
            !is_operator && name != "right"
        }
        next => next.is_some_and(|c| c.is_alphanumeric() || "(^{".contains(c)),
    }
}

/// Adds brackets, unless it is one number or one sign.
fn grouped(text: &str) -> String {
    let text = text.trim();
    let is_one = text.chars().count() == 1 || text.chars().all(|c| c.is_ascii_digit() || c == '.');
    if is_one { text.into() } else { format!("({text})") }
}

fn shifted(sign: char, text: &str, (plain, small): (&str, &str)) -> String {
    let shift = |c| plain.chars().zip(small.chars()).find_map(|(plain, small)| (plain == c).then_some(small));
    text.chars().map(shift).collect::<Option<_>>().unwrap_or_else(|| format!("{sign}{}", grouped(text)))
}
