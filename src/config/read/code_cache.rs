//! Where a server's children keep what they have compiled.

use super::{program, sandbox};
use crate::config::command::{CodeCache, Launch};
use crate::config::identity::short_digest;
use crate::config::sandbox::paths::resolve;
use crate::config::settings::Settings;
use std::ffi::CString;
use std::path::PathBuf;

/// The name of the variable that the launch's interpreter needs, unless the user has chosen.
fn variable(launch: &Launch) -> Option<&'static str> {
    let has = |name: &str| {
        let mut rests = launch.environment.iter().filter_map(|entry| entry.to_bytes().strip_prefix(name.as_bytes()));
        rests.any(|rest| rest.starts_with(b"=")) || launch.own_variables.iter().any(|own| own == name)
    };
    let unless_chosen = |name, off| (!has(name) && !has(off)).then_some(name);
    // Python keeps bytecode beside the source, where a confined child cannot write.
    let is_confined = launch.confinement.sandbox.is_some() || launch.confinement.user.is_some();
    if ["node", "npx", "npm"].iter().any(|name| program::is_run_by(launch, name)) {
        unless_chosen("NODE_COMPILE_CACHE", "NODE_DISABLE_COMPILE_CACHE")
    } else if is_confined && ["python", "uv", "uvx"].iter().any(|name| program::is_run_by(launch, name)) {
        unless_chosen("PYTHONPYCACHEPREFIX", "PYTHONDONTWRITEBYTECODE")
    } else {
        None
    }
}

pub fn of(server: &str, launch: &Launch, settings: &Settings) -> Option<CodeCache> {
    let name = variable(launch);
    if name.is_none() && !launch.is_learned {
        return None;
    }
    let user = launch.confinement.user.as_ref();
    // What a sandboxed server has written must not be run once its sandbox is taken away.
    let is_sandboxed = launch.confinement.sandbox.is_some();
    // In another folder, the same command may be another server.
    let folder = program::working_folder(launch).filter(|_| is_sandboxed || launch.directory.is_some());
    let owner = (server, &launch.argv, folder, user.map(|user| user.uid), is_sandboxed);
    let digest = short_digest(&format!("{owner:?}"));
    let folder = resolve(&sandbox::caches(user, settings)?).join(format!("code-{digest:016x}"));
    let entry = |name| CString::new(format!("{name}={}/compiled", folder.to_str()?)).ok();
    Some(CodeCache { variable: name.and_then(entry), folder })
}

/// `writable` is all that any sandboxed server can write.
pub fn drop_if_exposed(launch: &mut Launch, writable: &[PathBuf]) {
    launch.cache.take_if(|cache| writable.iter().any(|folder| cache.folder.starts_with(folder)));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::command::split;

    fn launch(line: &str) -> Launch {
        Launch::new(split(line), &Default::default(), None).unwrap()
    }

    #[test]
    fn node_gets_a_cache_unless_the_user_has_chosen() {
        let lines = ["node a.js", "npx a", "NODE_COMPILE_CACHE=/c node a", "NODE_DISABLE_COMPILE_CACHE=1 npx a", "a"];
        assert_eq!(lines.map(|line| variable(&launch(line)).is_some()), [true, true, false, false, false]);
    }

    #[test]
    fn a_cache_that_a_sandboxed_server_can_write_is_not_used() {
        let mut launch = launch("node a.js");
        launch.cache = Some(Box::new(CodeCache { folder: "/home/a/.cache/code".into(), variable: None }));
        drop_if_exposed(&mut launch, &["/home/a/work".into()]);
        assert!(launch.cache.is_some());
        drop_if_exposed(&mut launch, &["/home/a".into()]);
        assert!(launch.cache.is_none());
    }
}
