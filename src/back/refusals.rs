//! Says that a server which has failed ran in a sandbox, and which path its stderr says was refused.

use crate::base::text::clip;
use crate::limits::REFUSED_PATH_BYTES;

#[derive(Default)]
pub struct Refusals {
    last_path: Option<Box<str>>,
    /// The end of a line that has not ended yet, since a program may write one in pieces.
    unfinished: Vec<u8>,
}

impl Refusals {
    pub fn read(&mut self, stderr: &[u8]) {
        let joined = [&self.unfinished, stderr].concat();
        let last_line = joined.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
        self.unfinished = last_line[last_line.len().saturating_sub(2 * REFUSED_PATH_BYTES)..].into();
        let text = String::from_utf8_lossy(&joined);
        let refusals = text.lines().filter(|line| line.contains("EACCES") || line.contains("ermission denied"));
        // A quoted path is the one that was refused. Otherwise the last is, since a program begins with its own name.
        let mut paths = refusals.filter_map(|line| {
            let quoted = line.split(['\'', '"', '`']).skip(1).find(|it| it.starts_with('/'));
            quoted.or_else(|| line.rsplit([' ', ':']).find(|it| it.starts_with('/')))
        });
        if let Some(path) = paths.rfind(|path| !path.contains(char::is_control)) {
            self.last_path = Some(clip(path, REFUSED_PATH_BYTES).into());
        }
    }

    /// What follows the way in which it ended.
    pub fn note(&self) -> String {
        match &self.last_path {
            Some(path) => format!(" in its sandbox, after {path} was refused; see allowRead and allowWrite"),
            None => " in its sandbox; --check shows what it may touch".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_found_in_the_words_of_node_python_and_a_shell() {
        for (stderr, path) in [
            ("Error: EACCES: permission denied, open '/my notes/a'\n    at /usr/lib/fs.js", Some("/my notes/a")),
            ("PermissionError: [Errno 13] Permission denied: '/data/x.db'", Some("/data/x.db")),
            ("/bin/cat: /srv/key: Permission denied", Some("/srv/key")),
            ("cat: can't open '/srv/key': Permission denied", Some("/srv/key")),
            ("Serving /srv", None),
        ] {
            for piece_bytes in [stderr.len(), 1] {
                let mut refusals = Refusals::default();
                stderr.as_bytes().chunks(piece_bytes).for_each(|piece| refusals.read(piece));
                assert_eq!(refusals.last_path.as_deref(), path);
            }
        }
    }
}
