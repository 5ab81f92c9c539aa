use serde_json::json;

use super::Level::*;
use super::*;
use crate::Capability::*;

const OWNER: Situation =
    Situation { role: Role::Owner, untrusted: false, url_supplied: false, repeats_unknown: false, grants: &[] };
const MEMBER: Situation = Situation { role: Role::Member, ..OWNER };

fn untrusted(situation: Situation) -> Situation {
    Situation { untrusted: true, ..situation }
}

fn needing(needs: &[Capability]) -> Intent {
    Intent { tool: "tool".into(), needs: needs.to_vec(), ..Intent::default() }
}

fn config(table: serde_json::Value) -> PolicyConfig {
    serde_json::from_value(table).unwrap()
}

/// Levels for the owner and for a member, each without and with untrusted text.
fn defaults() -> Vec<(Capability, [Level; 4])> {
    let leaving = [Network, Read("/a".into()), Write("/b".into()), Secret("KEY".into()), Unsandboxed];
    let mut table = vec![
        (Persona, [Notify, Approve, Forbidden, Forbidden]),
        (Chat("telegram:1".into()), [Free, Approve, Forbidden, Forbidden]),
        (Server("git".into()), [Free, Approve, Forbidden, Forbidden]),
        (Tokens(1000), [Approve, Approve, Forbidden, Forbidden]),
        (Job, [Free, Approve, Free, Approve]),
        (Host("example.com".into()), [Free, Approve, Free, Approve]),
    ];
    table.extend(leaving.map(|need| (need, [Approve, Approve, Forbidden, Forbidden])));
    table
}

#[test]
fn the_defaults_are_as_documented() {
    let levels = |needs: &[Capability]| {
        [OWNER, untrusted(OWNER), MEMBER, untrusted(MEMBER)]
            .map(|situation| PolicyConfig::default().decide(&needing(needs), &situation).level)
    };
    assert_eq!(levels(&[]), [Free; 4]);
    for (need, expected) in defaults() {
        assert_eq!(levels(std::slice::from_ref(&need)), expected, "{need}");
    }
}

#[test]
fn a_question_is_put_under_the_rule_that_says_why() {
    for (need, rule) in [(Network, "leaves-sandbox"), (Tokens(1000), "spends-unattended"), (Job, "outside-content")] {
        assert_eq!(PolicyConfig::default().decide(&needing(&[need]), &untrusted(OWNER)).rule, rule);
    }
}

#[test]
fn any_mix_of_needs_asks_once_and_never_again_after_its_grant() {
    let all: Vec<_> = defaults().into_iter().map(|(need, _)| need).collect();
    for mix in 1..1 << all.len() {
        let needs: Vec<_> = (0..all.len()).filter(|bit| mix >> bit & 1 == 1).map(|bit| all[bit].clone()).collect();
        let decide = |situation| PolicyConfig::default().decide(&needing(&needs), &situation);
        let first = decide(untrusted(OWNER));
        assert_eq!((first.level, &first.grantable), (Approve, &needs));
        assert!(needs.iter().all(|need| first.reason.contains(&need.to_string())));
        assert!(decide(Situation { grants: &needs, ..untrusted(OWNER) }).level <= Notify);

        let is_own_right = needs.iter().all(|need| matches!(need, Job | Host(_)));
        let member = decide(Situation { grants: &needs, ..untrusted(MEMBER) });
        assert_eq!(member.level, if is_own_right { Free } else { Forbidden });
    }
}

#[test]
fn only_a_made_up_address_asks_and_a_member_may_confirm_it() {
    let fetch = Intent { url: Some("https://a@EXAMPLE.com:8443/?q=1".into()), ..needing(&[]) };
    let decide = |situation| PolicyConfig::default().decide(&fetch, &situation);
    let asked = decide(untrusted(MEMBER));
    assert_eq!((asked.level, asked.rule.as_str(), asked.approver), (Approve, "outside-content", Role::Member));
    assert_eq!(asked.grantable, [Host("example.com".into())]);
    assert_eq!(decide(Situation { url_supplied: true, ..untrusted(MEMBER) }).level, Free);
    assert_eq!(decide(Situation { grants: &[Host("example.org".into())], ..untrusted(MEMBER) }).level, Approve);
}

#[test]
fn a_grant_of_a_folder_covers_what_is_in_it_and_no_more() {
    let granted = Situation { grants: &[Read("/data".into()), Write("/out".into())], ..OWNER };
    for (need, level) in [
        (Read("/data/a".into()), Free),
        (Read("/out/a".into()), Free),
        (Write("/data".into()), Approve),
        (Read("/database".into()), Approve),
    ] {
        assert_eq!(PolicyConfig::default().decide(&needing(&[need]), &granted).level, level);
    }
}

#[test]
fn autonomy_does_what_it_says() {
    let full = config(json!({"autonomy": "full", "owner": {"tool": "approve"}}));
    for (need, [.., for_member]) in defaults() {
        let intent = needing(&[need]);
        assert!(full.decide(&intent, &untrusted(OWNER)).level <= Notify);
        assert_eq!(full.decide(&intent, &untrusted(MEMBER)).level, for_member);
    }
    let read_only = config(json!({"autonomy": "read-only", "owner": {"tool": "free"}}));
    assert_eq!(read_only.decide(&needing(&[]), &OWNER).level, Forbidden);
    assert_eq!(read_only.decide(&Intent { read_only: true, ..needing(&[]) }, &OWNER).level, Free);
}

#[test]
fn repeating_an_unknown_call_always_asks_and_only_for_once() {
    for (autonomy, grants) in [("supervised", &[][..]), ("supervised", &[Network]), ("full", &[])] {
        let situation = Situation { repeats_unknown: true, grants, ..OWNER };
        let decision = config(json!({"autonomy": autonomy})).decide(&needing(&[Network]), &situation);
        assert_eq!((decision.level, decision.rule.as_str()), (Approve, "unknown-outcome"));
        assert_eq!(decision.grantable, []);
    }
}

#[test]
fn the_config_sets_levels_by_role_and_tool_but_never_opens_the_sandbox() {
    let policy =
        config(json!({"owner": {"*": "forbidden", "t*": "notify", "tool": "free"}, "member": {"tool": "approve"}}));
    let named = |tool: &str| policy.decide(&Intent { tool: tool.into(), ..needing(&[]) }, &OWNER);
    assert_eq!((named("other").level, named("toy").level, named("tool").level), (Forbidden, Notify, Free));
    assert_eq!(named("toy").rule, "policy.owner.t*");
    assert_eq!(policy.decide(&needing(&[Job]), &untrusted(OWNER)).level, Free);
    assert_eq!(policy.decide(&needing(&[Network]), &OWNER).level, Approve);

    let opened = policy.decide(&needing(&[Server("git".into())]), &untrusted(MEMBER));
    assert_eq!((opened.level, opened.approver), (Approve, Role::Owner));
    assert_eq!(policy.decide(&needing(&[Persona]), &MEMBER).level, Forbidden);
}
