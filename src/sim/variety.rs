//! What a seed adds to its scenario: callers with rights, several servers behind the merged endpoint, or cached lists.
//! It has a random source of its own, so that a seed without any of these keeps its meaning.

use serde_json::{Map, json};
use tempfile::TempDir;

/// The most that one client makes.
pub const CALLS: usize = 5;

#[derive(Default)]
pub struct Variety {
    /// The entries of a servers file, if the clients use its merged endpoint.
    pub servers: &'static [&'static str],
    pub has_callers: bool,
    /// Each caller's children have its token in their environment.
    pub has_variables: bool,
    /// Each call is audited and its tool pinned. With a servers file, it is also confirmed and gets a fixed argument.
    pub has_rules: bool,
    pub max_children: Option<usize>,
    other_flags: &'static str,
    files: Option<TempDir>,
}

pub fn token(client: usize) -> String {
    format!("token-{client}")
}

impl Variety {
    pub fn new(seed: u64, has_faults: bool, is_stdio: bool) -> Self {
        let mut random = fastrand::Rng::with_seed(!seed);
        if seed % 5 < 2 {
            return Self::default();
        }
        let has_callers = !is_stdio && random.bool();
        Self {
            servers: if random.bool() { &["a", "b", "c"] } else { &[] },
            has_callers,
            has_variables: has_callers && random.bool(),
            max_children: (has_callers && has_faults && random.bool()).then(|| random.usize(1..=2)),
            other_flags: [
                "",
                "--cacheLists 1h",
                "--spares auto",
                "--idleTimeout 30ms",
                "--cacheLists 20ms --idleTimeout 5s",
            ][random.usize(..5)],
            has_rules: random.u8(..4) == 0,
            files: Some(tempfile::tempdir().unwrap()),
        }
    }

    pub fn has_spares(&self) -> bool {
        self.other_flags.contains("--spares")
    }

    pub fn confirms_calls(&self) -> bool {
        self.has_rules && !self.servers.is_empty()
    }

    fn file(&self, name: &str, content: serde_json::Value) -> String {
        let path = self.files.as_ref().unwrap().path().join(name);
        std::fs::write(&path, content.to_string()).unwrap();
        path.display().to_string()
    }

    /// The flags to use in place of `source`.
    pub fn flags(&self, source: &str) -> String {
        let mut flags = source.to_owned();
        if !self.servers.is_empty() {
            let mut entries: Map<_, _> =
                self.servers.iter().map(|&name| (name.into(), json!({"command": "server", "args": [name]}))).collect();
            if let Some((flag, url)) = source.split_once(' ').filter(|(flag, _)| *flag != "--stdio") {
                entries["a"] = json!({"type": if flag == "--sse" { "sse" } else { "http" }, "url": url});
            }
            let mut file = json!({"mcpServers": entries});
            if self.has_rules {
                file["toolRules"] = json!({"work": {"confirm": true, "arguments": {"site": {"fixed": "ours"}}}});
            }
            flags = format!("--config {}", self.file("servers.json", file));
        }
        if self.has_rules {
            let pins = self.file("pins.json", json!({"format": 1, "servers": {}}));
            flags += " --auditFile /dev/null";
            // A tool that differs between callers is hidden from all but the first.
            flags += &if self.has_variables { String::new() } else { format!(" --pinFile {pins}") };
        }
        if self.has_callers {
            // A modern client retries a call after a question, and after a confirmation. With a rate that covers all
            // of that, a refusal shows that it has paid for another's calls.
            let requests_a_call = if self.confirms_calls() { 3 } else { 2 };
            let caller = |client| {
                let mut entry = json!({"token": token(client), "callsPerMinute": CALLS * requests_a_call});
                self.max_children.inspect(|&most| entry["maxChildren"] = most.into());
                if self.has_variables {
                    entry["env"] = json!({"OWNER": token(client)});
                }
                (format!("caller-{client}"), entry)
            };
            flags += &format!(
                " --callers {}",
                self.file("callers.json", json!({"callers": (0..4).map(caller).collect::<Map<_, _>>()}))
            );
        }
        format!("{flags} {}", self.other_flags)
    }
}
