//! Parses a servers file of any format into one kind of value. A number becomes the text that was written, so
//! that an argument such as `1.10` reaches the child unchanged. No error quotes a line, which may hold a secret.

pub mod abridged;
mod json;
pub mod lines;
#[cfg(feature = "toml")]
mod toml;
#[cfg(feature = "yaml")]
mod yaml;

use lines::line_at;
use serde_json::Value;
use std::path::Path;

/// What pasting from a web page or a word processor leaves behind, and is hard to see.
const PASTED: [(&str, &str); 4] = [
    ("```", "a Markdown fence"),
    ("\u{a0}", "a no-break space"),
    ("\u{200b}", "a zero-width space"),
    ("“", "a curly quote"),
];

pub fn parse(path: &Path, text: &str, warnings: &mut Vec<String>) -> Result<Value, String> {
    parse_by_name(path, text, warnings).map_err(|error| {
        match PASTED.iter().find_map(|(mark, name)| Some((text.find(mark)?, name))) {
            Some((offset, name)) => format!("{error} (line {} has {name})", line_at(text, offset)),
            None => error,
        }
    })
}

/// JSON is read under any name. The other formats are known by the file's extension.
fn parse_by_name(path: &Path, text: &str, warnings: &mut Vec<String>) -> Result<Value, String> {
    let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
    match (json::parse(text, warnings), extension.as_str()) {
        (Ok(object @ Value::Object(_)), _) => Ok(object),
        #[cfg(feature = "toml")]
        (_, "toml") => toml::parse(text),
        #[cfg(not(feature = "toml"))]
        (_, "toml") => Err("this build lacks the toml feature".into()),
        #[cfg(feature = "yaml")]
        (_, "yaml" | "yml") => yaml::parse(text, warnings),
        #[cfg(not(feature = "yaml"))]
        (_, "yaml" | "yml") => Err("this build lacks the yaml feature".into()),
        (outcome, "json" | "jsonc") => outcome,
        (outcome, _) => outcome.map_err(|error| format!("{error} (a file is JSON unless it is named .toml or .yaml)")),
    }
}

#[cfg(all(test, feature = "toml", feature = "yaml"))]
mod tests {
    use super::*;
    use serde_json::json;

    fn parsed(name: &str, text: &str) -> Result<Value, String> {
        parse(Path::new(name), text, &mut Vec::new())
    }

    #[test]
    fn every_format_gives_the_same_value_and_keeps_numbers_as_written() {
        for (name, text) in [
            ("a.json", r#"{"a": {"args": [1.10, 12345678901234567, "x"]}}"#),
            ("a.yaml", "// JSON\n{\"a\": {\"args\": [1.10, 12345678901234567, \"x\"]}}"),
            ("a.TOML", "[a]\nargs = [1.10, 12345678901234567, 'x']"),
            ("a.yml", "%YAML 1.1\n---\na:\n  args:\n  - 1.10\n  - 12345678901234567\n  - x"),
        ] {
            assert_eq!(parsed(name, text), Ok(json!({"a": {"args": ["1.10", "12345678901234567", "x"]}})), "{name}");
        }
    }

    #[test]
    fn in_a_tool_rule_a_number_is_a_number_and_no_key_comes_twice() {
        for (name, text) in [
            ("a.json", r#"{"toolRules": {"a": [5, 0.5, true, "5"]}}"#),
            ("a.toml", "toolRules.a = [5, 0.5, true, '5']"),
            ("a.yaml", "toolRules:\n  a: [5, 0.5, true, '5']"),
        ] {
            assert_eq!(parsed(name, text), Ok(json!({"toolRules": {"a": [5, 0.5, true, "5"]}})), "{name}");
        }
        for (name, text) in
            [("a.json", r#"{"toolRules": {"a": {}, "a": {}}}"#), ("a.yaml", "toolRules: {}\ntoolRules: {}")]
        {
            assert!(parsed(name, text).unwrap_err().contains("would replace a rule"), "{name}");
        }
    }

    #[test]
    fn yaml_has_anchors_merges_and_nulls() {
        let text = "base: &base {a: 007, b: no}\nown:\n  b: 'null'\n  <<: *base\n  c: ~\n  d:\n";
        assert_eq!(parsed("a.yaml", text).unwrap()["own"], json!({"a": "007", "b": "null", "c": null, "d": null}));
    }

    #[test]
    fn an_error_names_the_line_and_does_not_quote_it() {
        for (name, text) in
            [("a.toml", "a = 1\nb = \"secret"), ("a.yaml", "a: 1\nb: secret: x"), ("a.yaml", "a: 1\n---\nb: 2")]
        {
            let error = parsed(name, text).unwrap_err();
            assert!(error.contains("line 2") && !error.contains("secret"), "{error}");
        }
    }

    #[test]
    fn an_error_points_out_what_was_pasted() {
        for (name, text, cause) in [
            ("a.json", "```json\n{}\n```", "line 1 has a Markdown fence"),
            ("a.json", "{\n“a”: 1}", "line 2 has a curly quote"),
            ("a.toml", "a\u{a0}= 1", "no-break space"),
            ("a.yaml", "a:\n  b: 1\n\u{a0} denyTools: [run]", "line 3 has a no-break space"),
        ] {
            assert!(parsed(name, text).unwrap_err().contains(cause), "{text}");
        }
    }

    #[test]
    fn a_file_cannot_nest_or_multiply_without_bound() {
        let doubling: String = (1..64).map(|n| format!("k{n}: &k{n} [*k{0}, *k{0}]\n", n - 1)).collect();
        assert!(parsed("a.yaml", &format!("k0: &k0 x\n{doubling}")).unwrap_err().contains("aliases"));
        assert!(parsed("a.yaml", &"- ".repeat(10_000)).is_err());
        assert!(parsed("a.toml", &format!("a = {}", "[".repeat(10_000))).is_err());
    }
}
