//! The rules of the source's layout that the compiler cannot hold.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

type Graph = BTreeMap<String, BTreeSet<String>>;

/// Each file's path within the repository, and its code without comments and tests.
fn sources(folder: &str) -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (mut waiting, mut found) = (vec![PathBuf::from(folder)], Vec::new());
    while let Some(path) = waiting.pop() {
        if path.file_stem().is_some_and(|name| name == "tests") {
            continue;
        } else if root.join(&path).is_dir() {
            waiting.extend(root.join(&path).read_dir().unwrap().map(|entry| path.join(entry.unwrap().file_name())));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let text = std::fs::read_to_string(root.join(&path)).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
            found.push((path, Vec::from_iter(code.filter(|line| !line.trim_start().starts_with("//"))).join("\n")));
        }
    }
    assert!(found.len() > 10, "{folder} was not found");
    found
}

/// `durable` for all of that crate, and otherwise the top-level module of `src/`.
fn module_of(path: &Path) -> String {
    let first = path.strip_prefix("src").unwrap_or(path).iter().next().unwrap();
    first.to_str().unwrap().trim_end_matches(".rs").to_owned()
}

fn first_word(text: &str) -> String {
    text.trim_start().chars().take_while(|it| it.is_alphanumeric() || *it == '_').collect()
}

/// The first name of each path that follows `prefix`, in braces or not.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for rest in code.split(prefix).skip(1) {
        names.insert(first_word(rest));
        let mut depth = 0;
        for (at, letter) in rest.char_indices() {
            depth += i32::from(letter == '{') - i32::from(letter == '}');
            match (depth, letter) {
                (..=0, _) => break,
                (1, '{' | ',') => drop(names.insert(first_word(&rest[at + 1..]))),
                _ => {}
            }
        }
    }
    names
}

/// Takes away the modules that import none or that none imports, until only circles are left.
fn circles(mut imports: Graph) -> Graph {
    loop {
        let before = imports.clone();
        imports.iter_mut().for_each(|(module, used)| used.retain(|it| it != module && before.contains_key(it)));
        imports.retain(|module, used| !used.is_empty() && before.values().any(|used| used.contains(module)));
        if imports == before {
            return imports;
        }
    }
}

#[test]
fn a_circle_is_found_through_nested_imports() {
    let code = [("a", "use crate::{c::{d, e}, b};"), ("b", "crate::a::run()"), ("c", ""), ("d", "use crate::a;")];
    let imports = code.map(|(module, code)| (module.to_owned(), names_after("crate::", code)));
    assert_eq!(Vec::from_iter(circles(imports.into()).into_keys()), ["a", "b"]);
}

#[test]
fn the_top_level_modules_import_each_other_in_no_circle() {
    let mut imports = Graph::new();
    for (path, code) in sources("src") {
        let used = imports.entry(module_of(&path)).or_default();
        used.extend(names_after("crate::", &code));
        let depth = path.iter().count() - 1 - usize::from(path.ends_with("mod.rs"));
        used.extend(names_after(&"super::".repeat(depth), &code));
    }
    assert!(imports["assistant"].contains("memory"));
    assert_eq!(circles(imports), Graph::new());
}

#[test]
fn nothing_is_exported_by_a_glob() {
    for (path, code) in
        ["src", "durable/src", "channels/src", "providers/src", "tools/src"].into_iter().flat_map(sources)
    {
        let exports =
            ["pub use ", "pub(crate) use ", "pub(super) use "].into_iter().flat_map(|it| code.split(it).skip(1));
        assert!(exports.map(|rest| rest.split(';').next().unwrap()).all(|it| !it.contains('*')), "{}", path.display());
    }
}

#[test]
fn each_table_is_written_by_one_module() {
    let mut writers = Graph::new();
    // Copying and repairing a store concern every table.
    let is_exempt = |path: &Path| path.starts_with("src/storage/repair") || path.ends_with("storage/transfer.rs");
    for (path, code) in sources("src").into_iter().chain(sources("durable/src")).filter(|(path, _)| !is_exempt(path)) {
        let tables = ["INSERT INTO ", "UPDATE ", "DELETE FROM "]
            .into_iter()
            .flat_map(|verb| code.split(verb).skip(1).map(first_word));
        for table in tables.filter(|name| name.starts_with(char::is_lowercase)) {
            writers.entry(table).or_default().insert(module_of(&path));
        }
    }
    assert_eq!(Vec::from_iter(&writers["sessions"]), ["durable"]);
    writers.retain(|_, modules| modules.len() > 1);
    assert_eq!(writers, Graph::new());
}
