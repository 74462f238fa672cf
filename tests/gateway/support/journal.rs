//! What the fixture's processes wrote down.

use super::wait_for;
use serde_json::Value;
use std::fs;
use std::path::PathBuf;

pub struct Journal(pub(super) PathBuf);

impl Journal {
    /// The pid and text of each entry of one kind: `start`, `line`, `long-line`, `eof`, `mark` or `descendant`.
    pub fn entries(&self, event: &str) -> Vec<(u32, String)> {
        let text = String::from_utf8_lossy(&fs::read(&self.0).unwrap_or_default()).into_owned();
        let entry = |line: &str| {
            let (pid, rest) = line.strip_suffix('\n')?.split_once(' ')?;
            Some((pid.parse().ok()?, rest.strip_prefix(event)?.strip_prefix(' ')?.to_owned()))
        };
        text.split_inclusive('\n').filter_map(entry).collect()
    }

    /// The kinds of the entries that are of these kinds.
    pub fn order_of(&self, events: &[&str]) -> Vec<String> {
        let text = fs::read_to_string(&self.0).unwrap();
        text.lines()
            .filter_map(|line| line.split(' ').nth(1))
            .filter(|it| events.contains(it))
            .map(str::to_owned)
            .collect()
    }

    pub fn pids(&self, event: &str) -> Vec<u32> {
        self.entries(event).into_iter().map(|(pid, _)| pid).collect()
    }

    pub fn starts(&self) -> usize {
        self.entries("start").len()
    }

    pub fn has_mark(&self, mark: &str) -> bool {
        self.entries("mark").iter().any(|(_, text)| text == mark)
    }

    /// Every line that any child read, as it was written.
    pub fn text(&self) -> String {
        self.entries("line").into_iter().map(|(_, line)| line + "\n").collect()
    }

    pub fn messages(&self) -> Vec<Value> {
        self.text().lines().map(super::parse).collect()
    }

    pub fn received(&self, method: &str) -> Vec<Value> {
        self.messages().into_iter().filter(|message| message["method"] == method).collect()
    }

    /// Waits until at least `count` messages with this method have reached a child.
    #[track_caller]
    pub fn wait_for(&self, count: usize, method: &str) -> Vec<Value> {
        wait_for(&format!("{count} of {method}"), || Some(self.received(method)).filter(|it| it.len() >= count))
    }

    /// Waits for the `run` call with this tag, and returns it as the child saw it.
    #[track_caller]
    pub fn wait_for_call(&self, tag: &str) -> Value {
        let has_tag = |call: &Value| call["params"]["arguments"]["tag"] == tag;
        wait_for(&format!("the call {tag}"), || self.received("tools/call").into_iter().find(has_tag))
    }
}
