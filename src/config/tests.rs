use super::*;

const MINIMAL: &str = "[agent]\nmodel = \"ollama/m\"\n";

fn load(text: &str) -> Result<Config, String> {
    let environment = |name: &str| match name {
        "TELEGRAM_BOT_TOKEN" => Some("123456:AAsecretAAsecretAAsecretAAsecretAAs\r".into()),
        "LOCAL_KEY" => Some("${NOT_SEARCHED}".into()),
        "DISCORD_BOT_TOKEN" | "FEISHU_APP_SECRET" => Some("a-secret".into()),
        "SLACK_BOT_TOKEN" => Some("xoxb-secret".into()),
        "SLACK_APP_TOKEN" => Some("xapp-secret".into()),
        "WEATHER_KEY" | "GITHUB_HOOK_SECRET" => Some("key-of-the-weather".into()),
        _ => None,
    };
    let source = Source { file: "config.toml".into(), text: text.into() };
    Config::from_source(&source, &SavedSecrets::default(), &environment).map_err(|error| error.to_string())
}

impl Draft {
    fn set(&mut self, key: &str, typed: &str) -> anyhow::Result<Option<ConfigError>> {
        self.apply(&[(key.into(), Some(typed.into()))])
    }
}

fn home_with(text: &str) -> (tempfile::TempDir, Home) {
    let folder = tempfile::tempdir().unwrap();
    let home = Home::at(folder.path()).unwrap();
    std::fs::write(home.config_file(), text).unwrap();
    (folder, home)
}

#[test]
fn the_example_loads_as_it_is_and_with_every_setting_switched_on() {
    let example = include_str!("../../config.example.toml");
    assert_eq!(load(example).unwrap().agent.models(), ["ollama/qwen3"]);

    let is_setting = |line: &&str| !line.starts_with(' ');
    let lines = example.lines().map(|line| line.strip_prefix('#').filter(is_setting).unwrap_or(line));
    let config = load(&lines.collect::<Vec<_>>().join("\n")).unwrap();
    assert_eq!(config.agent.zone().iana_name(), Some("Europe/Berlin"));
    assert_eq!(config.providers["local"].api_key.0[0].expose_secret(), "${NOT_SEARCHED}");
    assert!(config.secrets().iter().any(|it| it.expose_secret() == "123456:AAsecretAAsecretAAsecretAAsecretAAs"));
    assert_eq!(format!("{:?}", config.limits), format!("{:?}", Limits::default()));
}

#[test]
fn a_fault_is_named_with_its_line_and_what_was_meant() {
    for (text, expected) in [
        ("modle = 1", "line 3: unknown key `modle`; did you mean `model`?"),
        ("[Limits]", "line 3: unknown key `Limits`; did you mean `limits`?"),
        ("[channels.telegram]\nbot_token = 'x'", "line 4: unknown key `bot_token`; did you mean `token`?"),
        ("[channels.telegram]\ntoken = '${NOPE}'", "line 4: the environment variable NOPE is not set"),
        ("[limits]\ndaily_tokens = -1", "line 4: expected a whole number"),
        ("[limits]\nmax_slices = 0", "line 4: expected a number from 1"),
        ("timezone = 'berlin'", "line 3: unknown time zone; did you mean `Europe/Berlin`?"),
        ("fallbacks = ['olama/m']", "line 3: there is no [providers.olama]; did you mean `ollama`?"),
        ("fallbacks = ['m']", "line 3: a model is named with its provider"),
        ("[policy]\nautonomy = 'readonly'", "line 4: unknown value; did you mean `read-only`?"),
        ("[channels.pager]", "line 3: there is no channel of the kind"),
        ("[gateway]\nlisten = '7878'", "line 4: expected an address"),
        ("timezone = “UTC”", "line 3: these quotes are curly"),
        ("timezone\u{a0}= 'UTC'", "line 3: this line holds a non-breaking"),
        ("```", "line 3: this is a Markdown fence"),
        ("[limits]\rturn_steps = 1", "line 3: lines end in a bare carriage return"),
        ("[telegram]", "line 3: unknown key `telegram`; it belongs in [channels.telegram]"),
        ("api_key = 'x'", "line 3: unknown key `api_key`; it belongs in [providers.NAME]"),
        ("[providers.ollama]\napi_key = '$NOPE'", "line 4: the environment variable NOPE is not set"),
        ("[channels.terminal]", "line 3: \"terminal\" is the terminal's own name"),
        ("[agents.a]\ntools = ['web_*', 'raed_file']", "line 4: there is no such tool; did you mean `read_file`?"),
        ("[agents.a]\nworkspace = 'scopes/x'", "line 4: it needs a folder of its own"),
        ("[agents.a]\nserves = ['terminal:1/2']", "line 4: name a whole chat"),
        ("model = 'again'", "line 3: duplicate key"),
    ] {
        let error = load(&format!("{MINIMAL}{text}\n")).unwrap_err();
        assert!(error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn no_error_shows_a_secret() {
    for line in [
        "api_key = hunter2",
        "api_key = \"hunter2",
        "apikye = 'hunter2'",
        "whatever = 'hunter2'",
        "hunter2",
        "window = -1 # was hunter2",
        "headers = { Authorization = ['hunter2'] }",
        "window = 'http://ann:hunter2@host'",
    ] {
        let error = load(&format!("{MINIMAL}[providers.ollama]\n{line}\n")).unwrap_err();
        assert!(error.contains("line 4") && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn the_store_needs_only_its_own_table() {
    let url = |text| StoreConfig::load(&home_with(text).1).map(|store| store.url.is_some());
    assert!(url("[channels.telegram]\ntoken = '${NO_SUCH_VARIABLE}'\n[store]\nurl = 'postgres://db'").unwrap());
    assert!(!url("[agent]\nmodle = 1").unwrap());
    assert!(url("[stores]\nurl = 'postgres://db'").is_err());
}

#[test]
fn set_reads_values_as_people_type_them_and_keeps_the_rest_of_the_file() {
    let (_folder, home) = home_with("# Mine\r\n[agent]\r\nmodel = \"ollama/m\" # small\r\n");
    let mut draft = Draft::open(&home).unwrap();
    for (key, typed) in
        [("agent.model", "ollama/n"), ("agent.fallbacks", "vllm/a, vllm/b"), ("limits.turn_tokens", "1,000")]
    {
        assert!(draft.set(key, typed).unwrap().is_none());
    }
    for (key, typed) in [
        ("agent.modle", "x"),
        ("limits.turn_steps", "many"),
        ("agent.timezone", "Mars"),
        ("limits", "5"),
        ("limits", ""),
    ] {
        assert!(draft.set(key, typed).is_err(), "{key}");
    }
    draft.save().unwrap();
    let expected = "# Mine\n[agent]\nmodel = \"ollama/n\" # small\nfallbacks = [\"vllm/a\", \"vllm/b\"]\n\n\
                    [limits]\nturn_tokens = 1000\n";
    assert_eq!(std::fs::read_to_string(home.config_file()).unwrap(), expected.replace('\n', "\r\n"));
}

#[test]
fn set_builds_a_table_one_key_at_a_time() {
    let mut draft = Draft::open(&home_with(MINIMAL).1).unwrap();
    assert!(draft.set("providers.lab.kind", "openai-compatible").unwrap().is_some());
    assert!(draft.set("providers.lab.api_key", "12345").unwrap().is_some());
    assert!(draft.set("providers.lab.base_url", "http://127.0.0.1:9").unwrap().is_none());
    assert!(draft.set("providers.lab.base_url", "nowhere").is_err());
    assert_eq!(draft.text("providers.lab.api_key").unwrap(), "12345");
}

#[test]
fn fuzz_a_file_loads_or_is_refused_by_name() {
    let tables = [
        "fallbacks = ['vllm/a']\nquiet_hours = '22:00-07:00'\n[limits]\nturn_steps = 5\ndaily_dollars = 2.5",
        "[providers.lab]\nkind = 'openai-compatible'\nbase_url = 'http://a:b@127.0.0.1:9/v1?c'\napi_key = ['${LOCAL_KEY}']",
        "[channels.telegram]\ntoken = '$TELEGRAM_BOT_TOKEN' # 密\nowners = [1, '2']\n[agents.a]\nserves = ['telegram:1']",
        "[gateway]\nlisten = '127.0.0.1:0'\n[memory]\nbackend = 'markdown'\nreads = { main = ['main'] }",
    ];
    let files = tables.map(|table| format!("{MINIMAL}{table}\n"));
    fuzzer::text(&files.each_ref().map(String::as_str), |text| {
        load(text).inspect_err(|error| assert!(error.starts_with("config.toml"))).is_ok()
    });
}

#[test]
fn fuzz_an_escaped_variable_is_plain_text() {
    fuzzer::text(&["a ${NAME} $${b} ${ C }", "$NAME"], |text| {
        let environment = |_: &str| Some("value".to_owned());
        assert_eq!(
            source::substitute(&format!("-{}", text.replace("${", "$${")), &environment),
            Ok(format!("-{text}"))
        );
        assert!(source::substitute(text, &environment).is_ok() || text.contains("${"));
    });
}

#[test]
fn fuzz_set_leaves_a_file_that_reads_or_changes_nothing() {
    let (_folder, home) = home_with(MINIMAL);
    let before = Draft::open(&home).unwrap();
    let whole = |draft: &Draft| toml_edit::DocumentMut::from(draft.get("").unwrap().into_table().unwrap()).to_string();
    let settings = [
        "agent.fallbacks=vllm/a, vllm/b",
        "limits.turn_tokens=1,000",
        "providers.\"a.b\"={ kind = 'vllm', headers = { A = 'b' } }",
        "channels.telegram.pacing=off",
    ];
    fuzzer::text(&settings, |text| {
        let ((key, typed), mut draft) = (text.split_once('=').unwrap_or((text, "")), before.clone());
        let outcome = draft.set(key, typed);
        match outcome {
            Ok(_) => assert!(whole(&draft).parse::<toml_edit::DocumentMut>().is_ok() && draft.get(key).is_ok()),
            Err(_) => assert_eq!(whole(&draft), whole(&before)),
        }
        outcome.is_ok()
    });
}

#[test]
fn keys_that_need_each_other_are_set_in_either_order() {
    let tables = [
        [("web.search.kind", "searxng"), ("web.search.base_url", "http://127.0.0.1:9")],
        [("web.search.kind", "brave"), ("web.search.api_key", "12345")],
        [("providers.ollama.price.input", "1"), ("providers.ollama.price.output", "2.5")],
        [("mcp.notes.command", "npx"), ("mcp.notes.args", "-y, notes")],
    ];
    for [(first, value), (second, other)] in tables.into_iter().flat_map(|[a, b]| [[a, b], [b, a]]) {
        let mut draft = Draft::open(&home_with(MINIMAL).1).unwrap();
        draft.set(first, value).unwrap();
        assert!(draft.set("limits.turn_step", "5").is_err(), "an unfinished table hides no mistake");
        assert!(draft.set(second, other).unwrap().is_none(), "{first}, then {second}");
    }
    let mut draft = Draft::open(&home_with(MINIMAL).1).unwrap();
    for (key, typed) in [("web.search.bse_url", "http://a"), ("web.search.kind", "bing"), ("web.search.base_url", "a")]
    {
        assert!(draft.set(key, typed).is_err(), "{key}");
    }
}

#[test]
fn keys_that_exclude_each_other_are_swapped() {
    let mut draft = Draft::open(&home_with(&format!("{MINIMAL}[mcp.notes]\ncommand = 'notes'\n")).1).unwrap();
    assert!(draft.set("mcp.notes.url", "http://127.0.0.1:9").is_err());
    assert!(draft.apply(&[("mcp.notes.command".into(), None)]).unwrap().is_some());
    assert!(draft.set("mcp.notes.url", "http://127.0.0.1:9").unwrap().is_none());
    let diff = Vec::from_iter(draft.changed_keys().unwrap().iter().map(ToString::to_string));
    assert_eq!(diff, ["- mcp.notes.command = \"notes\"", "+ mcp.notes.url = \"http://127.0.0.1:9\""]);
}

#[test]
fn a_secret_among_a_servers_arguments_or_in_its_address_is_hidden() {
    let servers = "[mcp.a]\ncommand = 'a'\nargs = ['--api-key', 'hunter2', 'API_TOKEN=hunter2', '--port', '80']\n\
                   [mcp.b]\nurl = 'https://example.com/s/hunter2hunter2hunter2hunter2/mcp'";
    let shown = Draft::open(&home_with(servers).1).unwrap().get("mcp").unwrap().into_value().unwrap().to_string();
    assert!(!shown.contains("hunter2") && shown.contains("80") && shown.contains("/s/<hidden>/mcp"), "{shown}");
}
