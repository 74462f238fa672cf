//! Someone with a home folder, and a browser that only notes what it is asked to open.

use super::site::Site;
use crate::remotes::host::{Host, bridge};
use crate::support::*;
use std::fs;
use std::path::PathBuf;
use tempfile::TempDir;

pub struct User {
    pub site: Site,
    home: TempDir,
}

/// Loads an address on loopback, and returns the status.
pub fn visit(address: &str) -> u16 {
    let rest = address.strip_prefix("http://").unwrap();
    let (authority, target) = rest.split_at(rest.find('/').unwrap());
    Request::new(authority.parse().unwrap(), "GET", target).status()
}

pub fn hello() -> Value {
    initialize(LATEST, json!({}))
}

#[track_caller]
pub fn expect_welcome(host: &mut Host) {
    let reply = host.receive();
    assert_eq!(reply["result"]["serverInfo"]["name"], "site", "in {reply}");
    host.send(initialized());
}

impl User {
    pub fn new() -> Self {
        Self { site: Site::start(), home: tempfile::tempdir().unwrap() }
    }

    pub fn logged_in() -> Self {
        let user = Self::new();
        user.log_in(user.setup("--login"));
        user
    }

    /// Names no server.
    pub fn bare_setup(&self, flags: &str) -> Setup {
        let home = self.home.path().to_str().unwrap();
        // Like a real one, it is still at work after the command that opened it has returned.
        let browser = format!(r#"sh -c '(sleep 0.05; echo "$0" >> {home}/tabs) &'"#);
        let blank = ["XDG_STATE_HOME", "DISPLAY", "WAYLAND_DISPLAY"];
        let setup = blank.iter().fold(bridge(flags), |setup, name| setup.variable(name, ""));
        setup.variable("HOME", home).variable("BROWSER", &browser)
    }

    pub fn setup(&self, flags: &str) -> Setup {
        self.bare_setup(flags).arguments(["--streamableHttp".into(), self.site.url()])
    }

    pub fn tabs(&self) -> Vec<String> {
        fs::read_to_string(self.home.path().join("tabs")).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// The first is number 1.
    #[track_caller]
    pub fn tab(&self, number: usize) -> String {
        wait_for("a tab to open", || self.tabs().get(number - 1).cloned())
    }

    #[track_caller]
    pub fn consent(&self, tab: usize) {
        assert_eq!(visit(&self.site.approve(&self.tab(tab))), 200);
    }

    /// Runs a command that has `--login`.
    #[track_caller]
    pub fn log_in(&self, setup: Setup) {
        let tab = self.tabs().len() + 1;
        let mut command = setup.spawn();
        self.consent(tab);
        assert!(command.wait_for_exit().success());
    }

    /// Starts a bridge that has to ask for a login.
    #[track_caller]
    pub fn open_with_login(&self, setup: Setup) -> (Gateway, Host) {
        let tab = self.tabs().len() + 1;
        let (gateway, mut host) = Host::start(setup);
        host.send(hello());
        self.consent(tab);
        expect_welcome(&mut host);
        (gateway, host)
    }

    pub fn stored(&self, extension: &str) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.home.path().join(".local/state/tidegate/oauth")).into_iter().flatten();
        entries.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == extension).collect()
    }
}
