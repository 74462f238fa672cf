//! How the gateway as a whole treats its own process and its children's.

use super::Settings;
use crate::limits;
use std::time::Duration;

pub struct Switches {
    pub restart: bool,
    pub keep_daemons: bool,
    pub exit_with_parent: bool,
    pub exit_with_process: Option<i32>,
    pub debuggable: bool,
    pub launcher_refresh: Duration,
}

impl Switches {
    pub fn from_flags(settings: &Settings) -> Result<Self, String> {
        let launcher_refresh = settings.time("launcherRefresh")?.unwrap_or(limits::LESSON_LIFE);
        if launcher_refresh < limits::SHORTEST_LESSON_LIFE {
            return Err("--launcherRefresh must be at least 1s; --asWritten runs the launcher for each child".into());
        }
        Ok(Self {
            launcher_refresh,
            restart: settings.switch("restart")?.unwrap_or(true),
            keep_daemons: settings.is_on("keepDaemons")?,
            exit_with_parent: settings.is_on("exitWithParent")?,
            exit_with_process: settings
                .parsed("exitWithProcess", "a process id", |text| text.parse().ok().filter(|&pid| pid > 0))?,
            debuggable: settings.is_on("debuggable")?,
        })
    }
}
