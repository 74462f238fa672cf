//! What `--auditFile` keeps of a call while it is open, and the line that it becomes.

use crate::base::Time;
use crate::base::budget::{Budget, Charge, Pool};
use crate::base::masking::{self, Masker};
use crate::base::text::clip;
use crate::json::{self, Quoted};
use crate::limits::{AUDITED_BYTES, AUDITED_DEPTH, AUDITED_RECORD_BYTES, AUDITED_VALUE_BYTES, CUT_SECRET_BYTES, KIB};
use crate::mcp::incoming::Incoming;
use crate::mcp::rules::schemas::is_replaced;
use crate::rpc::writer::Object;
use std::borrow::Cow;

const FORMAT: u64 = 1;

pub fn line_start(unix_time: Time) -> Object {
    let time = format!("{}.{:03}", unix_time.as_secs(), unix_time.subsec_millis());
    Object::default().number("format", FORMAT).json("time", &time)
}

/// The gateway's secrets, and those that came with the request.
pub struct CallSecrets<'a>(pub &'a Masker, pub Masker);

impl CallSecrets<'_> {
    fn mask<'t>(&self, text: &'t str) -> Cow<'t, str> {
        match self.0.mask(text) {
            Cow::Borrowed(text) => self.1.mask(text),
            Cow::Owned(text) => self.1.mask(&text).into_owned().into(),
        }
    }

    fn respell(&self, value: &str) -> String {
        json::respell(value, |text| self.mask(text), masking::stand_in)
    }

    /// A long value becomes an object with its size and its start, so that it cannot push the others out of the line.
    /// So does a deep one, which would keep some readers from parsing it.
    fn value(&self, key: &str, value: &str) -> String {
        if let Some(mask) = json::string(key).and_then(|key| masking::stand_in(&key)) {
            return mask.into();
        }
        let text = self.respell(clip(value, AUDITED_VALUE_BYTES));
        let is_long = value.len() > AUDITED_VALUE_BYTES;
        if !is_long && !json::nests_deeper(&text, AUDITED_DEPTH) {
            return text;
        }
        let start = clip(&text, text.len().saturating_sub(if is_long { CUT_SECRET_BYTES } else { 0 }));
        Object::default().number("cutFromBytes", value.len() as u64).text("start", start).to_string()
    }

    /// `None` if even the cut values are too much for a line.
    fn arguments(&self, arguments: &str) -> Option<String> {
        if !json::is_object(arguments) {
            return Some(self.value("", arguments));
        }
        let mut text = String::from("{");
        for member in json::members(arguments) {
            if text.len() + member.key.len() > AUDITED_BYTES {
                return None;
            }
            let comma = if text.len() > 1 { "," } else { "" };
            text.extend([comma, &self.respell(member.key), ":", &self.value(member.key, member.value)]);
        }
        (text.len() < AUDITED_BYTES).then(|| text + "}")
    }
}

/// How a call has ended.
#[derive(Default)]
pub struct AuditEnding<'a> {
    pub duration: Time,
    pub caller: Option<&'a str>,
    pub server: Option<&'a str>,
    /// The server's own name for the tool, if that is not the one that was called.
    pub own_name: Option<&'a str>,
    /// An object of the fixed arguments, or nothing.
    pub fixed: &'a str,
    pub confirmation: &'static str,
    pub outcome: &'static str,
    /// Why the gateway ended it.
    pub reason: &'a str,
}

pub struct AuditEntry {
    called_name: String,
    /// As JSON. `None` if there was no room for them, and then the call does not run.
    arguments: Option<String>,
    /// The rule that refused the call, or else all that matched it.
    pub rule: String,
    pub refusal: String,
    /// It was let in, so its line is kept however many wait.
    pub is_promised: bool,
    charge: Charge,
}

impl AuditEntry {
    /// `request_room` is what its arguments may take from the pool of requests, if they are too large for a record.
    pub fn new(request: &Incoming, secrets: &CallSecrets, budget: &Budget, request_room: usize) -> Self {
        let called_name = clip(&secrets.mask(clip(&request.subject().unwrap_or_default(), 16 * KIB)), KIB).to_owned();
        let mut charge = budget.nothing(Pool::Record);
        charge.set(size_of::<Self>() + called_name.len());
        let mut entry = Self {
            called_name,
            arguments: None,
            rule: String::new(),
            refusal: String::new(),
            is_promised: false,
            charge,
        };
        match secrets.arguments(request.arguments.unwrap_or("{}")) {
            Some(text) if text.capacity() <= AUDITED_RECORD_BYTES => entry.keep_in_record(text),
            Some(text) if text.len() <= request_room => entry.keep_as_request(text, budget),
            Some(_) | None => {}
        }
        entry
    }

    fn keep_in_record(&mut self, arguments: String) {
        self.arguments = self.charge.try_add(arguments.capacity()).then_some(arguments);
    }

    /// The whole entry moves to the pool of requests, since its line has one charge.
    fn keep_as_request(&mut self, mut arguments: String, budget: &Budget) {
        arguments.shrink_to_fit();
        let bytes = self.charge.bytes() + arguments.len();
        self.charge = budget.nothing(Pool::Request);
        self.charge.set(bytes);
        self.arguments = Some(arguments);
    }

    pub fn is_whole(&self) -> bool {
        self.arguments.is_some()
    }

    pub fn charged_bytes(&self, pool: Pool) -> usize {
        if self.charge.pool() == pool { self.charge.bytes() } else { 0 }
    }

    /// The arguments as the server gets them, and those of the client's that fixed ones have replaced.
    fn arguments_with(&self, fixed: &str, secrets: &Masker) -> (String, String) {
        let given = self.arguments.as_deref().unwrap_or("null");
        if fixed.is_empty() {
            return (given.into(), String::new());
        }
        let fixed = CallSecrets(secrets, Masker::default()).respell(fixed);
        let (replaced, kept): (Vec<_>, Vec<_>) = json::members(given).partition(|it| is_replaced(*it, &fixed));
        let sent = json::object_of(kept.into_iter().chain(json::members(&fixed)));
        (sent, if replaced.is_empty() { String::new() } else { json::object_of(replaced) })
    }

    /// With the memory that it is charged.
    pub fn into_line(mut self, unix_time: Time, end: &AuditEnding, secrets: &Masker) -> (String, Charge) {
        let or_null =
            |text: Option<&str>| text.map_or("null".into(), |it| Quoted(clip(&secrets.mask(it), KIB)).to_string());
        let tool = end.own_name.unwrap_or(&self.called_name);
        let (arguments, replaced) = self.arguments_with(end.fixed, secrets);
        let mut line = line_start(unix_time)
            .json("caller", &or_null(end.caller))
            .json("server", &or_null(end.server))
            .json("tool", &or_null(Some(tool)))
            .text("calledAs", if tool == self.called_name { "" } else { &self.called_name })
            .json("arguments", &arguments);
        if !replaced.is_empty() {
            line = line.json("replaced", &replaced);
        }
        let reason = if self.refusal.is_empty() { end.reason } else { &self.refusal };
        let line = line
            .json("rule", &or_null(Some(&*self.rule).filter(|rule| !rule.is_empty())))
            .text("confirmation", end.confirmation)
            .text("outcome", end.outcome)
            .text("reason", clip(&secrets.mask(reason), KIB))
            .number("durationMs", end.duration.as_millis() as u64);
        // Some readers end a line at these too.
        let line = format!("{line}\n")
            .replace('\u{2028}', r"\u2028")
            .replace('\u{2029}', r"\u2029")
            .replace('\u{85}', r"\u0085");
        self.charge.set(line.capacity());
        (line, self.charge)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn audited(arguments: &str) -> Option<Value> {
        let known: Masker = ["top-secret"].iter().collect();
        let text = CallSecrets(&known, ["callers-own"].iter().collect()).arguments(arguments)?;
        Some(serde_json::from_str(&text).unwrap())
    }

    #[test]
    fn a_secret_is_masked_however_it_is_spelt_and_so_is_a_value_that_is_named_as_one() {
        let arguments =
            r#"{"a":["x top-s\u0065cret"],"top-secret":"callers-own","password":12,"b":{"apiKey":["k"],"key":"k"}}"#;
        let masked = json!({"a": ["x ***"], "***": "***", "password": "***", "b": {"apiKey": "***", "key": "k"}});
        assert_eq!(audited(arguments).unwrap(), masked);
    }

    #[test]
    fn large_arguments_are_charged_as_a_request_and_only_within_their_room() {
        let budget = Budget::new(96 << 20, 1 << 20);
        let entry = |bytes: usize, room: usize| {
            let params = json!({"name": "t", "arguments": {"text": "x".repeat(bytes)}});
            let request = json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).to_string();
            let secrets = CallSecrets(&Masker::default(), Masker::default());
            let entry = AuditEntry::new(&Incoming::scan(&request).unwrap(), &secrets, &budget, room);
            (entry.is_whole(), budget.used(Pool::Record) / KIB, budget.used(Pool::Request) / KIB)
        };
        assert_eq!(entry(100, 0), (true, 0, 0));
        assert_eq!(entry(8 * KIB, 9 * KIB), (true, 0, 8));
        assert_eq!(entry(8 * KIB, 7 * KIB), (false, 0, 0));
    }

    #[test]
    fn a_long_value_hides_no_other_and_shows_no_part_of_a_secret() {
        let long = "x".repeat(AUDITED_VALUE_BYTES - 6) + "top-secret";
        let kept = audited(&json!({"long": long, "path": "/etc"}).to_string()).unwrap();
        assert_eq!((&kept["long"]["cutFromBytes"], &kept["path"]), (&json!(long.len() + 2), &json!("/etc")));
        assert!(kept["long"]["start"].as_str().unwrap().ends_with("xxx"));
        let deep = "[".repeat(1000) + &"]".repeat(1000);
        assert_eq!(audited(&format!(r#"{{"a":{deep}}}"#)).unwrap()["a"]["start"], deep);
        assert_eq!(audited(&format!("{{{}\"a\":1}}", "\"a\":1,".repeat(AUDITED_BYTES))), None);
    }
}
