//! The word lists that search knows. Each list is in lower case, with its accents folded.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

/// Words that say little about a topic. They are indexed, and count in a query that has no others. A word that means
/// something in another of these languages, such as "die" or "car", is not among them.
const FILLERS: &str = "
    a about after again all also am an and any anything are aren as at be been before being both but by can could d did
    didn do does doesn doing don done for from had has have having he hello her here hers hey hi him his how i if in
    into is isn it its just kind like likely ll m many me might more most much my no not of ok okay on or other our out
    over please re remember s she should so some something such t tell than thank thanks that the their them then there
    these they this those to too type up us ve very was we were what when where which while who whom whose why will
    with would yes you your
    aber auch auf aus bitte danke das dass dem der des du ein eine einem einen einer er es fur habe haben hallo ich ihr
    im ist ja mein meine meinem meinen meiner mich mir nicht oder sich sie sind und uns vom von wann warum welche wer
    wie wir wo zu zum zur
    au aux avec bonjour ce cette dans de elle est et il j je l la le les ma merci mes moi mon ne nous ou pas pourquoi qu
    quand que quel quelle qui quoi sont sur tu un une vous
    al como cual cuando del donde el en gracias hola las lo los mi mis para pero por quien se su una y yo
    che chi ciao cosa di e gli grazie ho mio non sono com da em eu meu minha nao o os qual um uma
    а в вы где да для же за и из как когда кто меня мне мои моя мы на не но о он она по привет с спасибо то ты у что это я
";

/// The same, for scripts without spaces.
const FILLER_CHARACTERS: &str = "的了是我你他她它们們吗嗎呢吧啊在有和这這那什么麼哪怎请請个個很也都就好谢謝";

/// The forms that a stemmer cannot trace, each with its base.
const IRREGULAR: &str = "
    ate:eat became:become began:begin bought:buy broke:break broken:break brought:bring built:build came:come
    caught:catch children:child chose:choose chosen:choose drank:drink drawn:draw drew:draw driven:drive drove:drive
    eaten:eat feet:foot fell:fall felt:feel flew:fly flown:fly forgot:forget found:find gave:give given:give gone:go
    got:get grew:grow grown:grow heard:hear held:hold kept:keep knew:know known:know left:leave lent:lend lost:lose
    made:make men:man met:meet paid:pay people:person ran:run rode:ride said:say sang:sing sat:sit saw:see seen:see
    sent:send slept:sleep sold:sell spent:spend spoke:speak spoken:speak stolen:steal swam:swim taken:take taught:teach
    teeth:tooth thought:think threw:throw told:tell took:take went:go women:woman won:win wore:wear written:write
    wrote:write
";

const MONTHS: [&str; 12] = [
    "january jan januar janvier enero gennaio janeiro января январе",
    "february feb februar fevrier febrero febbraio fevereiro февраля феврале",
    "march mar marz mars marzo marco марта марте",
    "april apr avril abril aprile апреля апреле",
    "may mai mayo maggio maio мая мае",
    "june jun juni juin junio giugno junho июня июне",
    "july jul juli juillet julio luglio julho июля июле",
    "august aug aout agosto августа августе",
    "september sep sept septembre septiembre settembre setembro сентября сентябре",
    "october oct oktober octobre octubre ottobre outubro октября октябре",
    "november nov novembre noviembre novembro ноября ноябре",
    "december dec dezember decembre diciembre dicembre dezembro декабря декабре",
];

pub fn is_filler(word: &str) -> bool {
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| FILLERS.split_whitespace().collect());
    SET.contains(word)
}

pub fn is_filler_character(character: char) -> bool {
    // Hiragana spells endings and particles.
    FILLER_CHARACTERS.contains(character) || ('\u{3041}'..='\u{309f}').contains(&character)
}

pub fn base_form(word: &str) -> &str {
    static BASES: LazyLock<HashMap<&str, &str>> =
        LazyLock::new(|| IRREGULAR.split_whitespace().filter_map(|pair| pair.split_once(':')).collect());
    BASES.get(word).copied().unwrap_or(word)
}

/// From 1 to 12.
pub fn month(word: &str) -> Option<i8> {
    (1..).zip(MONTHS).find_map(|(number, names)| names.split(' ').any(|name| name == word).then_some(number))
}
