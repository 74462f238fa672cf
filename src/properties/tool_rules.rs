//! What reaches a server under a tool rule is what was judged, however the server decodes it.

use crate::base::budget::{Budget, Pool};
use crate::base::text::Text;
use crate::mcp::incoming::Incoming;
use crate::mcp::lookalikes::check_plain;
use crate::mcp::rules::{ArgumentRule, MatchingRules, ToolRule, ValueList, schemas};
use crate::rpc::splice::Splice;
use fastrand::Rng;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::rc::Rc;
use wildmatch::WildMatch;

/// Reads an object with a parser that is not the gateway's, and keeps every member.
struct AllMembers;

impl<'de> Visitor<'de> for AllMembers {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("an object")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

/// Every value that some decoder would take for this name: the first or the last, in any case, or up to a NUL.
fn readings<'a>(object: &'a str, name: &str) -> Vec<&'a str> {
    let lax = |key: &str| key.split('\0').next().unwrap().replace(['_', '-'], "").to_uppercase();
    let members = serde_json::Deserializer::from_str(object).deserialize_map(AllMembers).unwrap();
    members.into_iter().filter(|(key, _)| lax(key) == lax(name)).map(|(_, value)| value.get()).collect()
}

/// As a JSON string, with some of its characters escaped.
fn spelt(random: &mut Rng, text: &str) -> String {
    let escaped =
        |it: char| if it == '\0' || random.u8(..6) == 0 { format!("\\u{:04x}", u32::from(it)) } else { it.into() };
    format!("\"{}\"", text.chars().map(escaped).collect::<String>())
}

fn value(random: &mut Rng) -> String {
    let text = |random: &mut Rng| {
        let text =
            *random.choice(&["feature/a", "feature/b", "feature/c", "main", "feature/secret", "feature/\0"]).unwrap();
        spelt(random, text)
    };
    match random.u8(..12) {
        0 => random.choice(["null", "5", "true", "[]", r#"{"branch":"feature/a"}"#]).unwrap().into(),
        1 => format!("[{} , {}]", text(random), text(random)),
        _ => text(random),
    }
}

/// Mostly with the first of `keys`, and with the others now and then.
fn object(random: &mut Rng, keys: &[&str], value: fn(&mut Rng) -> String) -> Vec<String> {
    let mut chosen: Vec<&str> = keys[..usize::from(random.u8(..10) > 0)].into();
    chosen.extend((0..random.usize(..3)).map(|_| keys[random.usize(..keys.len())]));
    random.shuffle(&mut chosen);
    chosen.into_iter().map(|key| format!("{} : {}", spelt(random, key), value(random))).collect()
}

fn arguments(random: &mut Rng) -> String {
    let keys = ["branch", "repo_path", "repo_path", "other", "other", "x", "y", "Branch", "repoPath", "branch\0"];
    format!("{{{}}}", object(random, &keys, value).join(","))
}

fn request(random: &mut Rng) -> String {
    let mut members = object(random, &["arguments", "a", "b", "c", "d", "e", "Arguments", "argumentſ"], arguments);
    members.insert(random.usize(..=members.len()), r#""name":"checkout""#.into());
    format!(r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{{}}}}}"#, members.join(","))
}

/// The request as its server gets it, by the pipeline's own steps.
fn forwarded(text: &str, rule: &Rc<ToolRule>) -> Option<String> {
    let request = Incoming::scan(text).ok()?;
    check_plain(&request).ok()?;
    let fixed = MatchingRules([rule].into_iter().collect()).judge(request.arguments).ok()?;
    let mut splice = Splice::default();
    schemas::set_arguments(&mut splice, &request, &fixed);
    Some(splice.finish(&Text::Borrowed(text), text, &Budget::new(8 << 20, 1 << 20), Pool::Request).unwrap().to_string())
}

#[test]
fn every_reading_of_a_forwarded_call_keeps_the_rule() {
    let list = |pattern| Some(ValueList { patterns: vec![WildMatch::new(pattern)], ..ValueList::default() });
    let repo = ArgumentRule { name: "repo_path".into(), fixed: Some(r#""/srv""#.into()), ..ArgumentRule::default() };
    let branch = ArgumentRule {
        name: "branch".into(),
        allow: list("feature/*"),
        deny: list("*secret"),
        ..ArgumentRule::default()
    };
    let mut random = Rng::with_seed(1);
    for arguments in [vec![repo.clone(), branch], vec![repo]] {
        let has_bounds = arguments.len() == 2;
        let rule = Rc::new(ToolRule { arguments, ..ToolRule::for_test("checkout") });
        let sent: Vec<String> = (0..10_000).filter_map(|_| forwarded(&request(&mut random), &rule)).collect();
        assert!((500..9000).contains(&sent.len()), "{} calls have passed", sent.len());
        for text in &sent {
            let [params] = readings(text, "params")[..] else { panic!("{text}") };
            let [arguments] = readings(params, "arguments")[..] else { panic!("{text}") };
            assert_eq!(readings(arguments, "repo_path"), [r#""/srv""#], "{text}");
            if has_bounds {
                let [branch] = readings(arguments, "branch")[..] else { panic!("{text}") };
                let branch: Value = serde_json::from_str(branch).unwrap();
                let branches = branch.as_array().cloned().unwrap_or(vec![branch]);
                let allowed = [json!("feature/a"), json!("feature/b"), json!("feature/c")];
                assert!(!branches.is_empty() && branches.iter().all(|it| allowed.contains(it)), "{text}");
            }
        }
    }
}
