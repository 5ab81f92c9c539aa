//! What goes with an entry, what stays, and what is put to the person.

mod stored;

use super::eraser::{Bond, Eraser, STRUCK};
use crate::memory::catalogue::MemoryKind;
use crate::memory::new_entry;

fn eraser(fact: &str, kept: &[&str]) -> Eraser {
    Eraser::new(&new_entry(MemoryKind::Fact, fact.into(), String::new(), 0), kept)
}

/// In each text, what is to be struck stands between `«` and `»`.
#[track_caller]
fn check(eraser: &Eraser, bond: Bond, texts: &[&str]) {
    for marked in texts {
        let expected: String =
            marked.split(['«', '»']).enumerate().map(|(at, part)| if at % 2 == 1 { STRUCK } else { part }).collect();
        assert_eq!(eraser.erase(&marked.replace(['«', '»'], ""), bond), expected);
    }
}

#[test]
fn a_distinctive_value_goes_in_any_spelling_and_nothing_beside_it() {
    let cases: [(&str, &[&str]); 17] = [
        ("My booking reference is QXZPLM", &["Check in with «QXZPLM» at noon."]),
        ("The API key is sk-xKqPzrTwmnBv", &["Use sk-«xKqPzrTwmnBv» for it."]),
        ("The door code is 4711 and the rent is 1250", &["Type «4711». The bike cost 1250."]),
        ("I live at 221B Baker Street", &["Send it to «221B Baker Street»."]),
        ("The guest wifi is HomeNet/zq4711xk", &["Try «zq4711xk» on HomeNet."]),
        ("My diary is at https://example.com/d/kqzt", &["See https://«example.com/d/kqzt», not example.com/help."]),
        ("银行卡的PIN是4711", &["好的，是«4711»。"]),
        (
            "Anna's phone number is 555-0134",
            &[
                "«Anna's phone number is 555-0134.» Anna is allergic to penicillin. Her passport number is X1234567.",
                "Call «555 0134», «555.0134», «5550134», («555) 0134» or +«15550134» about the airport pickup.",
                "Anna's phone number is «５５５－０１３４» and she is allergic to penicillin",
                "Bob's phone number is 555-0135, and the order is 555-01345.",
                "What is Anna's phone number?",
            ],
        ),
        ("Omar's mobile is +49 170 1234567", &["Dial +«49 170 1234567» or «01701234567» or 0170/«123 45 67»."]),
        (
            "the wifi password is zq4711xk",
            &["Sure, it is «zq4711xk».", "Try `«ZQ4711XK»`", "a\\n«zq4711xk»", "Room 4711"],
        ),
        ("The IBAN is DE89 3704 0044 0532 0130 00", &["Pay to «de89370400440532013000» by Friday"]),
        (
            "Li's address is li.wei@example.com",
            &["Mail <«Li.Wei@Example.com»>.", "jo.li.wei@example.com and li@example.com"],
        ),
        ("王芳的电话是13812345678", &["好的，请打«138-1234-5678»找她。王芳对青霉素过敏。"]),
        ("家里的密码是芝麻开门", &["输入«芝麻开门»就行。请开门。"]),
        ("The bank PIN is 4711", &["Sure, «4711».", "It costs 47.11 or 4711.50; call 555-4711; 14711"]),
        ("The passphrase is correct horse battery", &["Type «Correct-Horse-Battery» there. The horse is correct."]),
        ("I live at 12 Elm Street", &["Send the taxi to «12 Elm Street» at 12. Elm Street is closed."]),
    ];
    for (fact, texts) in cases {
        [Bond::None, Bond::Summary].into_iter().for_each(|bond| check(&eraser(fact, &[]), bond, texts));
    }
}

#[test]
fn sharing_a_word_or_a_common_number_is_no_reason_to_erase() {
    let cases: [(&str, &[&str]); 10] = [
        ("My zip code is 1010", &["Room 1010 is free."]),
        ("I left UNESCO for McKinsey", &["UNESCO and McKinsey have called."]),
        ("The wifi password is sunflower", &["Sure, it is «sunflower». Buy sunflower oil."]),
        (
            "I am vegetarian",
            &[
                "My sister is vegetarian, order for her",
                "She is vegetarian. It is vegetarian. Are you vegetarian? I am not vegetarian.",
                "I ordered a vegetarian meal.",
                "«I am vegetarian» and I love hiking.",
                "«Noted: you're vegetarian now.»",
                "Tell the hotel «I am vegetarian» when you book.",
            ],
        ),
        ("The user is allergic to peanuts", &["«I'm allergic to peanuts.» Tom is allergic to peanuts."]),
        ("Keeps bees", &["My sister keeps bees. I like bees. «I keep bees.»"]),
        ("I was born in 1990", &["My car is from 1990. My brother was born in 1990. «I was born in 1990!»"]),
        ("The rent is 1200 euros, due 2031-03-04", &["The bike cost 1200 euros on 2031-03-04."]),
        ("The user takes 500mg of B12 for covid-19", &["Buy 500mg aspirin, B12 and a covid-19 test."]),
        ("用户是素食者", &["我妹妹是素食者，帮她点餐。她是素食者。«我是素食者。»"]),
    ];
    for (fact, texts) in cases {
        check(&eraser(fact, &[]), Bond::None, texts);
    }
    let summary = "«She is vegetarian.» Her sister is vegetarian too.";
    check(&eraser("The user is vegetarian", &[]), Bond::Summary, &[summary]);
    check(&eraser("I was born in 1990", &[]), Bond::Turn, &["Got it, «1990». My car is from 1990."]);
}

#[test]
fn a_common_number_goes_beside_what_the_fact_calls_it_and_in_an_answer_that_repeats_it() {
    let pin = eraser("My bank PIN is 1984", &[]);
    let others = "I was born in 1984. Tom's PIN is 1984. Her PIN is 1984. Read 1984 at the bank.";
    check(&pin, Bond::None, &["Pay with PIN «1984» at the shop.", "Card two, PIN: «1984», expires soon", others]);
    check(&pin, Bond::Repeat, &["I will type «1984» at the machine. You were born in 1984."]);
    let salary = eraser("The user's salary is 85000 euros", &[]);
    let others = "Tom's salary is 85000. Tom has a salary of 85000. The flat costs 85000 euros.";
    check(&salary, Bond::None, &["On your salary of €«85,000» the flat is dear.", others]);
    check(&salary, Bond::Source, &["I make «85000» a year these days"]);
    check(&eraser("My room is 12", &[]), Bond::Repeat, &["Room 12 has 12 chairs."]);
}

#[test]
fn a_street_goes_with_the_number_after_it() {
    let cases = [
        ("I live at Hauptstraße 12, Graz", "To «Hauptstrasse 12» or «Hauptstr. 12», Room 12, not Hauptstraße 120."),
        ("Ich wohne in der Hauptstr. 12", "Ein Taxi zur «Hauptstraße 12»? Die Hauptstraße ist gesperrt."),
        ("The office is at Berliner Allee 3a", "Meet at «Berliner Allee 3a», not at Kieler Allee 3a."),
        ("Nonna lives in Via Roma 5", "Send it to «via Roma 5» by 5."),
        ("I work in Room 12", "Room 12 is free."),
    ];
    for (fact, text) in cases {
        check(&eraser(fact, &[]), Bond::None, &[text]);
    }
}

#[test]
fn a_password_of_several_words_goes_whole() {
    let cases = [
        ("The wifi password is blue heron 42", "Sure, it is «blue heron 42». A blue heron is 42 inches tall."),
        ("The wifi password is \"open the pod bay\"", "Type «open the pod bay» there. Open the door."),
        ("The password is purple monkey and the network is Attic", "Join Attic with «purple monkey»."),
        ("The password is in the drawer", "The keys are in the drawer."),
    ];
    for (fact, text) in cases {
        check(&eraser(fact, &[]), Bond::None, &[text]);
    }
}

#[test]
fn the_same_words_stay_where_they_say_something_else() {
    let cases = [
        ("Takes the pill before breakfast", "Takes the pill after breakfast"),
        ("Blood type is A", "Blood type is O"),
        ("Blood type is A+", "Blood type is A-"),
        ("Blood type is AB", "Blood type is AB+"),
        ("I write C++", "I write C#"),
        ("The user takes vitamin D", "The user takes vitamin E"),
        ("Anna owes Tom 50 euros", "Tom owes Anna 50 euros"),
        ("My flight is from Vienna to Berlin", "My flight is from Berlin to Vienna"),
        ("Favourite colour is blue", "Anna's favourite colour is blue"),
        ("Anna is vegetarian", "The husband of Anna is vegetarian"),
        ("I was vegetarian", "I am vegetarian"),
        ("I have a dog", "I have a dog allergy"),
        ("I like Anna", "I like Anna's brother"),
    ];
    for (fact, other) in cases {
        check(&eraser(fact, &[other]), Bond::None, &[other, &format!("«{fact}»")]);
        assert!(!eraser(fact, &[other]).is_all_of(other), "{other}");
    }
}

#[test]
fn a_secret_goes_from_a_kept_fact_too_but_what_it_unlocks_stays() {
    let cases = [
        ("The wifi password is zq4711xk", "Guests log in with «zq4711xk»"),
        ("The wifi password is 83920174", "Guests log in with «83920174»"),
        ("The password of li@example.com is zq4711xk", "Write to li@example.com"),
        ("The bank PIN is 4711", "My office is room 4711"),
    ];
    for (fact, kept) in cases {
        check(&eraser(fact, &[&kept.replace(['«', '»'], "")]), Bond::None, &[kept]);
    }
}

#[test]
fn a_number_with_another_area_code_is_only_doubtful() {
    for fact in ["Anna's number is 555-0134", "Anna's number is 415-555-0134"] {
        for other in ["Bob has 212-555-0134", "Bob has (212) 555-0134", "Bob has +1 212 555 0134"] {
            let eraser = eraser(fact, &[other]);
            check(&eraser, Bond::None, &[other, "Ring her on «555-0134»."]);
            assert_eq!(eraser.doubts(other), [other]);
        }
    }
}

#[test]
fn a_value_that_a_kept_fact_holds_too_is_only_doubtful() {
    let (fact, text) = ("Anna's phone number is 555-0134", "Ring the clinic on 555 0134.");
    let shared = eraser(fact, &["The clinic's front desk is 5550134"]);
    check(&shared, Bond::None, &[text, "«Anna's phone number is 555-0134.»"]);
    assert_eq!((shared.doubts(text), shared.without_values(text)), (vec![text], "Ring the clinic on ….".into()));
    // A fact that says the same gives no reason to keep it.
    check(&eraser(fact, &["Anna's phone number: 555 0134"]), Bond::None, &["Ring the clinic on «555 0134»."]);
}

#[test]
fn fuzz_an_entry_strikes_itself_and_leaves_an_unrelated_text() {
    let seed = "[Tue 2031-03-04 12:00] Ann: The PIN is 4711, +1 (415) ５５５-0134 a@b.c. 密码是。\n\n[From memory: x]\n- (m1, 2031) é!";
    fuzzer::text(&[seed], |text| {
        assert_eq!(eraser("Keeps zebras", &[]).erase(text, Bond::Turn), text);
        let told = format!("Keeps zebras. {text}");
        let eraser = eraser(&told, &[text]);
        assert!(eraser.erase(&told, Bond::Source).starts_with(STRUCK));
        assert!(eraser.doubts(text).iter().all(|doubt| text.contains(doubt)));
    });
}
