use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use super::*;
use crate::testing::Home;

const TEA: &str = "---\nname: tea\ndescription: Brews thé.\n---\nRun {baseDir}/brew.sh\n";

fn skills_with(file: &str, content: impl AsRef<[u8]>) -> (Home, Skills) {
    let home = Home::new();
    fs::remove_file(home.path("workspace/skills/tea/SKILL.md")).unwrap();
    home.write(&format!("workspace/skills/tea/{file}"), content);
    let skills = Skills::of(&home.path("workspace"));
    (home, skills)
}

fn tea_with(front_matter: &str) -> Skill {
    let (_, mut found) = skills_with(FILE, format!("---\nname: tea\n{front_matter}\n---\nBody"));
    found.skills.pop().unwrap_or_else(|| panic!("{front_matter}: {:?}", found.problems))
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    for (file, content) in [
        (FILE, format!("\u{feff}{}", TEA.replace('\n', "\r\n"))),
        (FILE, TEA.replace('\n', "\r")),
        (FILE, format!("\n\n{}", TEA.replace('\n', " \t\n"))),
        (FILE, TEA.replace("description", "Description")),
        (FILE, format!("{TEA}{}", "茶".repeat(9000))),
        ("skill.md", TEA.into()),
    ] {
        let (_, found) = skills_with(file, &content);
        assert_eq!((found.skills[0].description.as_str(), found.problems.len()), ("Brews thé.", 0), "{content:.80}");
    }
}

#[test]
fn a_description_is_read_however_it_is_written() {
    for (written, read) in [
        ("description: >\n  Brews\n  tea.", "Brews tea."),
        ("description: |-\n  Brews\n  --- tea.", "Brews --- tea."),
        ("description: 'Brews: it''s tea.'", "Brews: it's tea."),
        ("description: Use when: it rains,\n  or snows.", "Use when: it rains, or snows."),
        ("description: \"Tea\" or `chai`", "\"Tea\" or `chai`"),
        ("description: Tea\nargument-hint: [kind] [cups]", "Tea"),
        ("description: 1984", "1984"),
    ] {
        assert_eq!(tea_with(written).description, read);
    }
}

#[test]
fn openclaws_requirements_are_read_in_each_of_their_forms() {
    for metadata in [
        r#"{"openclaw": {"requires": {"bins": ["sh"], "anyBins": ["no-a", "no-b"], "env": ["KEY"]}, "primaryEnv": "KEY"}}"#,
        "{\n  \"clawdbot\": { requires: { bins: [\"sh\",], anyBins: [no-a, no-b], }, primaryEnv: \"KEY\", },\n}",
        "\n  openclaw:\n    install:\n      - bins: [other]\n    requires:\n      bins:\n        - sh\n      \
         anyBins: [no-a, no-b]\n      env: KEY",
    ] {
        let skill = tea_with(&format!("description: When: thirsty\nmetadata: {metadata}"));
        assert_eq!(skill.needs.programs, [vec!["sh"], vec!["no-a", "no-b"]], "{metadata}");
        assert_eq!(
            (skill.needs.missing_programs(), skill.needs.secrets),
            (vec!["no-a or no-b".into()], vec!["KEY".into()])
        );
    }
}

#[test]
fn hermes_requirements_are_read_in_each_of_their_forms() {
    for front_matter in [
        "prerequisites:\n  commands: [sh, no-a]\n  env_vars: [KEY]\n  pip: [other]",
        "metadata:\n  hermes:\n    prerequisites:\n      commands: no-a\nrequired_environment_variables: [KEY]",
        "prerequisites: {commands: [no-a]}\nsetup:\n  collect_secrets:\n    - env_var: KEY\n      secret: true",
        "prerequisites: {commands: [no-a]}\nplatforms: [linux, macos]\nrequired_environment_variables:\n  \
         - optional: true\n    name: EXTRA\n  - name: KEY\n  - {name: URL, required_for: remote use}",
    ] {
        let needs = tea_with(&format!("description: Tea\n{front_matter}")).needs;
        assert_eq!(needs.lacks(&[]), ["no-a", "KEY"], "{front_matter}");
        assert_eq!(needs.lacks(&["KEY".into()]), ["no-a"]);
    }
    let elsewhere =
        "description: Tea\nplatforms: [windows]\nrequired_environment_variables:\n  - {name: KEY, help: Ask Ann}";
    let advice = tea_with(elsewhere).needs.advice(&[]);
    assert!(
        advice.starts_with(" It runs only on windows. KEY is not set") && advice.ends_with("(Ask Ann)"),
        "{advice}"
    );
}

#[test]
fn a_broken_skill_is_left_out_with_its_cause() {
    for (content, cause) in [
        (b"# Tea".to_vec(), "must start with ---"),
        (b"---\nname: tea\n".to_vec(), "no line of --- ends"),
        (b"---\nname: tea\ndescription:\n---\n".to_vec(), "has no description"),
        (b"---\ndescription: Tea\nmetadata: {a: [}\n---\n".to_vec(), "line 3 of its front matter is not valid YAML"),
        (format!("---\nname:\n{}x\n---\n", "- ".repeat(8000)).into(), "front matter"),
        (
            b"---\ndescription: Tea\nmetadata: {openclaw: {primaryEnv: $(x)}}\n---\n".to_vec(),
            "not the name of a variable",
        ),
        (b"\xff\xfe-\0-\0-\0".to_vec(), "save it as UTF-8"),
        (b"---\ndescription: th\xe9 vert\n---\n".to_vec(), "save it as UTF-8"),
        (TEA.repeat(10_000).into(), "over the limit of 512 KiB"),
    ] {
        let (_, found) = skills_with(FILE, content);
        assert!(found.skills.is_empty() && found.problems[0].starts_with("The skill tea is left out: "));
        assert!(found.problems[0].contains(cause), "{found:?}");
    }
}

#[test]
fn the_prompt_keeps_every_name_within_its_budget_and_no_body() {
    let (home, _) = skills_with(FILE, TEA);
    for number in 0..40 {
        home.write(&format!("workspace/skills/s{number}/SKILL.md"), TEA.replace("Brews", &"茶".repeat(300)));
    }
    let found = Skills::of(&home.path("workspace"));
    for budget in [500, 3000, 10_000, 50_000] {
        let prompt = found.prompt(&home.owner(), budget).unwrap();
        assert!(prompt.len() <= budget && prompt.matches("\n- ").count() == 41 && !prompt.contains("brew.sh"));
        assert_eq!(prompt.ends_with("- tea: Brews thé."), budget > 500);
    }
    assert_eq!(Skills::default().prompt(&home.member(), 1000), None);
}

#[tokio::test]
async fn reading_a_skill_gives_its_body_its_folder_and_what_it_lacks() {
    let needs = "metadata: {openclaw: {requires: {bins: [no-such-program], env: [HELD, UNSET]}}}\ndescription";
    let (home, _) = skills_with(FILE, TEA.replace("description", needs));
    let secrets = BTreeMap::from([("HELD".into(), "the key".into())]);
    let tool = skill_tool(&ShellConfig { secrets, ..ShellConfig::default() });
    let read = |name: &str| tool.prepare(&json!({"name": name}).to_string(), &home.member()).unwrap().run;
    let text = read(" Tea").await.text;
    assert!(text.ends_with(&format!("]\nRun {}/brew.sh", home.path("workspace/skills/tea").display())), "{text}");
    for note in [r#"skill "tea" and secrets ["HELD"]"#, "UNSET is not set", "no-such-program is not on PATH"] {
        assert!(text.contains(note), "{text}");
    }
    assert!(read("../skills/tea").await.failed);
}

fn add(home: &Home, source: &str, wanted: Option<&str>) -> Result<String, String> {
    let source = source.replace("HOME/", home.path("").to_str().unwrap());
    let added = StagedSkill::new(&source, wanted, &home.path("fresh")).and_then(StagedSkill::install);
    assert_eq!(fs::read_dir(home.path("fresh")).unwrap().count(), 1, "only the skills' folder is left");
    added.map(|skill| skill.name).map_err(|error| error.to_string())
}

#[test]
fn adding_copies_the_folder_under_the_skills_own_name() {
    let home = Home::new();
    home.write("download/SKILL.md", TEA.replace("name: tea", "name: ../Green Tea"));
    home.write("download/scripts/brew.sh", "echo");
    home.write("download/.env", "KEY=1");
    home.link("download/brew", "scripts/brew.sh");
    fs::set_permissions(home.path("download/scripts/brew.sh"), fs::Permissions::from_mode(0o700)).unwrap();
    assert_eq!(add(&home, "HOME/download/SKILL.md", None).unwrap(), "green-tea");
    assert_eq!(home.path("fresh/skills/green-tea/brew").symlink_metadata().unwrap().permissions().mode(), 0o100_755);
    assert!(!home.path("fresh/skills/green-tea/.env").exists());
    assert!(add(&home, "HOME/download", None).unwrap_err().contains("green-tea already"));
}

#[test]
fn a_link_out_of_the_source_or_in_a_circle_adds_nothing() {
    for (target, cause) in [
        ("../config.toml", "the link notes leads out of the source"),
        (".git/config", "the link notes leads out of the source"),
        (".", "the limit for a skill"),
    ] {
        let home = Home::new();
        home.write("download/SKILL.md", TEA);
        home.write("download/.git/config", "url = https://token@example.com");
        home.link("download/notes", target);
        assert!(add(&home, "HOME/download", None).unwrap_err().contains(cause));
        assert!(!home.path("fresh/skills/tea").exists());
    }
}

#[test]
fn one_skill_of_a_repository_is_added_by_name_or_by_its_pages_address() {
    let home = Home::new();
    home.write("repository/skills/tea/SKILL.md", TEA);
    home.write("repository/skills/mate/SKILL.md", TEA.replace("name: tea\n", ""));
    let commit = "git init -qb main && git add . && git -c user.name=a -c user.email=a@example.com commit -qm Add";
    assert!(Command::new("sh").args(["-c", commit]).current_dir(home.path("repository")).status().unwrap().success());
    assert!(add(&home, "file://HOME/repository", None).unwrap_err().ends_with("name one of its skills: mate, tea"));
    assert_eq!(add(&home, "file://HOME/repository", Some("Mate")).unwrap(), "mate");
    assert_eq!(add(&home, "file://HOME/repository/blob/main/skills/tea/SKILL.md", None).unwrap(), "tea");
    assert!(add(&home, "file://HOME/repository/tree/main/../..", None).unwrap_err().contains("has no folder"));
    assert!(add(&home, "file://HOME/nowhere", None).unwrap_err().starts_with("git says"));
    assert_eq!(install::split_address("https://example.com/tree/x"), ("https://example.com/tree/x", None, ""));
}
