//! Starts real processes within their confinement, and holds what each has until it is reaped.

mod caches;
mod entrance;
mod explaining;
mod homes;

use super::egress::Permit;
use super::learning::Lessons;
use super::learning::errand::Errand;
use super::warden::Warden;
use crate::config::cgroup;
use crate::config::command::{Launch, SHELL, find_program};
use crate::config::confinement::{Bounds, Confinement};
use crate::config::model::{Config, Source};
use crate::config::sandbox::Network;
use crate::config::sandbox::promises::Promise;
use crate::limits;
use crate::sys::census::{Census, Count, Usage};
use crate::sys::cgroups::{Cgroup, Delegation};
use crate::sys::container::Container;
use crate::sys::landlock::{PathAccess, Ruleset};
use crate::sys::note::Note;
use crate::sys::spawn::{self, SandboxPlan, Start};
use crate::sys::tether::Tether;
use crate::sys::{folders, process, procfs};
use caches::{CacheClaim, CacheKeeper};
use entrance::{Entrance, variable_name};
use explaining::explain;
use homes::ChildHome;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

/// It names the gateway's binary even in a folder that the child's user cannot enter.
const OWN_BINARY: &CStr = c"/proc/self/exe";

#[derive(Default)]
struct Belongings {
    /// For a child that begins as a starter.
    lesson: Option<(Errand, Rc<Note>)>,
    tether: Option<Tether>,
    start: Option<Start>,
    home: Option<ChildHome>,
    claims: Vec<CacheClaim>,
    cgroup: Option<Cgroup>,
}

pub struct Launched {
    pub pid: i32,
    pub streams: [File; 3],
    pub kernel_bounds_memory: bool,
    pub is_learned: bool,
}

pub struct Launcher {
    pub file_limit: libc::rlimit,
    is_debuggable: bool,
    pub container: Option<Container>,
    delegation: Option<Delegation>,
    /// By the pid of each child.
    children: BTreeMap<i32, Belongings>,
    spare_tethers: Vec<Tether>,
    census: Census,
    pub lessons: Lessons,
    /// The gateway's own port, if it takes calls without a token. A sandboxed child could call its siblings there.
    open_port: Option<u16>,
    /// The layer that closes it, which is made once.
    port_layer: Option<Ruleset>,
    /// Only while a sandboxed child runs.
    pub warden: Option<Box<Warden>>,
    caches: CacheKeeper,
    /// The processes that look up names, or remove children's folders. None of them is a stray.
    pub helpers: Vec<i32>,
}

/// The gateway's binary, if a child so confined can run it. A sandbox cannot grant one that has been replaced.
fn starter_binary(launch: &Launch) -> Option<PathBuf> {
    let path = std::env::current_exe().ok()?;
    let is_for_all = || path.metadata().is_ok_and(|it| it.permissions().mode() & 0o005 == 0o005);
    let is_confined = launch.confinement.user.is_some() || launch.confinement.sandbox.is_some();
    (procfs::is_usable() && (!is_confined || is_for_all())).then_some(path)
}

fn launches(config: &Config) -> impl Iterator<Item = (&str, &Launch)> {
    config.servers.iter().filter_map(|server| match &server.source {
        Source::Command(launch) => Some((server.name.as_str(), launch)),
        Source::Remote(_) | Source::Merged => None,
    })
}

fn is_sandboxed_with_any_port(launch: &Launch) -> bool {
    launch.confinement.sandbox.as_ref().is_some_and(|sandbox| sandbox.network == Network::Any)
}

impl Launcher {
    pub fn new(config: &Config) -> Self {
        let may_have_children = config.is_from_file || launches(config).next().is_some();
        let container = may_have_children.then(|| cgroup::tightest(Path::new("/"))).flatten();
        let container = container.filter(|(limit, _)| *limit < process::machine_memory_bytes() && procfs::is_usable());
        let has_bounds = launches(config).any(|(_, launch)| launch.confinement.bounds != Bounds::default());
        Self {
            file_limit: process::raise_file_limit(),
            is_debuggable: config.switches.debuggable,
            container: container.and_then(|(_, cgroup)| Container::open(&cgroup)),
            // A cgroup can be divided only while the gateway is alone in it.
            delegation: has_bounds.then(Delegation::take).flatten(),
            children: BTreeMap::new(),
            spare_tethers: Vec::new(),
            census: Census::default(),
            lessons: Lessons::default(),
            open_port: None,
            port_layer: None,
            warden: None,
            caches: CacheKeeper::default(),
            helpers: Vec::new(),
        }
    }

    /// The gateway now listens on this port.
    pub fn guard_port(&mut self, port: u16, config: &Config) -> io::Result<()> {
        self.open_port = (!config.access.demands_token()).then_some(port);
        launches(config).try_for_each(|(_, launch)| self.prepare_port_layer(launch))
    }

    /// This takes 65,535 system calls, so only a server that a reload has added leaves it until its start.
    fn prepare_port_layer(&mut self, launch: &Launch) -> io::Result<()> {
        let sandbox = launch.confinement.sandbox.as_ref().filter(|_| is_sandboxed_with_any_port(launch));
        let (Some(sandbox), Some(port), None) = (sandbox, self.open_port, &self.port_layer) else { return Ok(()) };
        let kept = Promise::Ports.require(sandbox.means, &sandbox.waived);
        kept.map_err(|reason| io::Error::other(format!("{reason}, or give the gateway a token")))?;
        self.port_layer =
            Promise::Ports.is_kept_by_landlock(sandbox.means).then(|| Ruleset::closing_port(port)).transpose()?;
        Ok(())
    }

    /// For `--check`.
    pub fn describe(&self, config: &Config) -> Vec<String> {
        let cgroup = self.delegation.as_ref().map(|delegation| delegation.path.as_path());
        explaining::describe(&launches(config).collect::<Vec<_>>(), cgroup, self.container.as_ref())
    }

    /// Removes what earlier children have left and nobody needs, at the start and at a reload.
    pub fn tidy_up(&mut self, config: &Config) {
        self.caches.follow(config);
        // A command may have read only a part of the file.
        let mut unneeded = if config.one_off.is_some() { Vec::new() } else { self.caches.sweep() };
        let mut places = Vec::new();
        for Confinement { sandbox, user, .. } in launches(config).map(|(_, launch)| &*launch.confinement) {
            let place = sandbox.as_ref().map(|sandbox| (&sandbox.temporary, user.as_ref()));
            places.extend(place.filter(|place| !places.contains(place)));
        }
        unneeded.extend(places.into_iter().flat_map(|(temporary, user)| homes::abandoned(temporary, user)));
        self.helpers.extend(folders::remove(unneeded));
    }

    pub fn launch(&mut self, launch: &Launch, variables: &[CString], subreaper: bool) -> io::Result<Launched> {
        let note = launch.is_learned.then(|| self.lessons.note_for(launch, variables)).flatten();
        self.launch_with(launch, variables, subreaper, note.map(|note| (Errand::Serve, note)))
    }

    /// Does what is due of the learning in the background.
    pub fn continue_learning(&mut self, now: Instant) {
        self.lessons.take_overdue(now).inspect(|&pid| self.kill_tree(pid));
        let Some(task) = self.lessons.take_task(now) else { return };
        let room = self.container.as_ref().and_then(Container::room);
        let has_room = room.is_none_or(|room| room.left >= limits::LEARNING_ROOM);
        if let Some(launch) = task.server.launch().filter(|launch| has_room && starter_binary(launch).is_some())
            && let Ok(learner) = self.launch_with(launch, &[], true, Some((task.errand, task.note.clone())))
        {
            self.helpers.push(learner.pid);
            self.lessons.note_learner(learner.pid, task, now);
        }
    }

    /// A child has exited before it read anything. Returns whether to start it again, which is then as written.
    pub fn give_up_lesson(&mut self, pid: i32) -> bool {
        let lesson = self.children.get(&pid).and_then(|own| own.lesson.as_ref());
        lesson.is_some_and(|(_, note)| self.lessons.give_up(note))
    }

    fn launch_with(
        &mut self,
        launch: &Launch,
        variables: &[CString],
        subreaper: bool,
        lesson: Option<(Errand, Rc<Note>)>,
    ) -> io::Result<Launched> {
        let mut own = Belongings { lesson, ..Belongings::default() };
        match self.start(launch, variables, subreaper, &mut own) {
            Ok(launched) => {
                self.children.insert(launched.pid, own);
                Ok(launched)
            }
            Err(error) => {
                self.release(own);
                Err(error)
            }
        }
    }

    fn start(
        &mut self,
        launch: &Launch,
        variables: &[CString],
        subreaper: bool,
        own: &mut Belongings,
    ) -> io::Result<Launched> {
        let bounds = launch.confinement.bounds;
        let user = launch.confinement.user.as_ref();
        let sandbox = launch.confinement.sandbox.as_ref();
        own.claims = self.caches.claim(launch);
        own.home = sandbox.map(|it| ChildHome::new(&it.temporary, user)).transpose()?;
        let entrance =
            sandbox.zip(own.home.as_ref()).map(|(it, home)| Entrance::new(it, user, self.open_port, &home.path));
        let mut entrance = entrance.transpose()?;
        let starter = own.lesson.as_ref().and_then(|_| starter_binary(launch));
        own.lesson.take_if(|_| starter.is_none());
        // A server runs without this cache too.
        let cache = launch.cache.as_deref().filter(|cache| caches::make(&cache.folder, user).is_ok());
        if let Some(entrance) = &mut entrance {
            starter.iter().try_for_each(|binary| entrance.ruleset.grant(binary, PathAccess::Read, &[]))?;
            cache.iter().try_for_each(|cache| entrance.give_folder(&cache.folder))?;
        }
        self.prepare_port_layer(launch)?;
        let port_layer =
            self.port_layer.as_ref().filter(|_| is_sandboxed_with_any_port(launch)).map(|layer| &layer.file);
        let has =
            |entries: &[CString], entry: &CString| entries.iter().any(|it| variable_name(it) == variable_name(entry));
        let places = entrance.iter().flat_map(|it| &it.defaults).chain(cache.and_then(|it| it.variable.as_ref()));
        let places = places.filter(|entry| !has(&launch.environment, entry));
        let entries = launch.environment.iter().chain(places).filter(|entry| !has(variables, entry)).chain(variables);
        let overrides = entrance.as_ref().map_or(&[][..], |it| &it.overrides);
        let entries = entries.filter(|entry| !has(overrides, entry)).chain(overrides);
        let environment: Vec<&CStr> = entries.map(CString::as_c_str).collect();
        let path = find_program(&launch.argv[0], &environment)?;
        let cache_word = CString::new(cache.map_or(&[][..], |cache| cache.folder.as_os_str().as_bytes()))?;
        let preamble = own.lesson.iter().flat_map(|(errand, _)| [c"tidegate", errand.word(), &cache_word]);
        let arguments: Vec<&CStr> = preamble.chain(launch.argv.iter().map(CString::as_c_str)).collect();
        // If no cgroup can be made, sampling enforces the same limits.
        let threads = bounds.processes.map(|count| count.saturating_mul(limits::THREADS_A_PROCESS));
        let delegation = self.delegation.as_mut().filter(|_| bounds != Bounds::default());
        let (cgroup, members) = delegation.and_then(|it| it.make(bounds.memory, threads).ok()).unzip();
        own.cgroup = cgroup;
        let tether = own.tether.insert(self.spare_tethers.pop().map_or_else(Tether::new, Ok)?);
        let child = spawn::spawn(&spawn::SpawnPlan {
            path: if starter.is_some() { OWN_BINARY } else { &path },
            arguments: &arguments,
            note: own.lesson.as_ref().map(|(_, note)| &**note),
            environment: &environment,
            directory: launch.directory.as_deref(),
            subreaper,
            is_debugged: self.is_debuggable,
            file_limit: self.file_limit,
            cgroup: members.as_ref(),
            user,
            sandbox: entrance.as_ref().map(|it| SandboxPlan {
                layers: [&it.ruleset.file].into_iter().chain(port_layer).collect(),
                filter: &it.filter,
                warden: it.line.as_ref().map(|(childs_end, _)| childs_end),
            }),
        })?;
        tether.attach(child.pid);
        own.start = Some(child.start);
        if let Some(Entrance { line: Some((_, line)), mut charter, .. }) = entrance {
            let note = own.lesson.as_ref().map(|(_, note)| note.clone());
            let rules = sandbox.and_then(|sandbox| sandbox.hosts.clone());
            charter.permit = rules.map(|rules| Rc::new(Permit::new(rules, self.open_port, child.pid, note)));
            let file_limit = usize::try_from(self.file_limit.rlim_max).unwrap_or(usize::MAX);
            self.warden.get_or_insert_with(|| Box::new(Warden::new(file_limit))).admit(child.pid, line, charter);
        }
        Ok(Launched {
            pid: child.pid,
            streams: [child.stdin, child.stdout, child.stderr],
            kernel_bounds_memory: members.is_some(),
            is_learned: starter.is_some(),
        })
    }

    /// A child dies with the gateway, but what a shell leaves in the background does not.
    pub fn start_detached(&mut self, launch: &Launch) -> io::Result<()> {
        let environment: Vec<&CStr> = launch.environment.iter().map(CString::as_c_str).collect();
        let shell = CString::new(SHELL)?;
        let program = find_program(&launch.argv[0], &environment)?;
        // The caller is told at once, and has nobody to tell of a later failure.
        fs::metadata(SHELL)?;
        let mut arguments = vec![&*shell, c"-c", c"\"$@\" </dev/null >/dev/null 2>&1 &", c"sh", &program];
        arguments.extend(launch.argv[1..].iter().map(CString::as_c_str));
        let child = spawn::spawn(&spawn::SpawnPlan {
            path: &shell,
            arguments: &arguments,
            environment: &environment,
            directory: None,
            subreaper: false,
            is_debugged: self.is_debuggable,
            file_limit: self.file_limit,
            cgroup: None,
            user: None,
            note: None,
            sandbox: None,
        })?;
        self.children.insert(child.pid, Belongings { start: Some(child.start), ..Belongings::default() });
        Ok(())
    }

    /// Once the child has run its program or has failed to.
    pub fn finish_start(&mut self, pid: i32, launch: &Launch) -> Option<io::Result<()>> {
        let slot = &mut self.children.get_mut(&pid)?.start;
        let outcome = slot.as_mut()?.poll()?.map_err(|(step, error)| explain(step, error, launch));
        *slot = None;
        Some(outcome)
    }

    /// Becomes readable when `finish_start` has news.
    pub fn start_fd(&self, pid: i32) -> Option<RawFd> {
        Some(self.children.get(&pid)?.start.as_ref()?.pipe.as_raw_fd())
    }

    pub fn kill(&self, pid: i32, signal: i32) {
        // A child that is still starting may not lead its group yet.
        if self.children.get(&-pid).is_some_and(|own| own.start.is_some()) {
            process::kill(-pid, signal);
        }
        process::kill(pid, signal);
    }

    pub fn kill_tree(&self, leader: i32) {
        self.cgroup(leader).inspect(|cgroup| cgroup.kill());
        self.kill(-leader, libc::SIGKILL);
        self.census.kill_descendants(leader);
    }

    pub fn cgroup(&self, leader: i32) -> Option<&Cgroup> {
        self.children.get(&leader)?.cgroup.as_ref()
    }

    /// Until its exec, a child would show the gateway's memory as its own.
    pub fn count_trees(&mut self) -> Option<Count> {
        let mut count = self.census.advance(&|pid| self.children.contains_key(&pid))?;
        count.trees.retain(|pid, _| self.children.get(pid).is_some_and(|own| own.start.is_none()));
        for (&pid, _) in self.children.iter().filter(|(_, own)| own.start.is_none()) {
            count.trees.entry(pid).or_insert_with(|| Usage { is_hidden: procfs::is_hidden(pid), ..Usage::default() });
        }
        count.trees.retain(|_, usage| usage.processes > 0 || usage.is_hidden);
        Some(count)
    }

    /// For every process that has been reaped.
    pub fn forget(&mut self, pid: i32) {
        self.helpers.retain(|&helper| helper != pid);
        self.lessons.forget(pid);
        self.warden.iter_mut().for_each(|warden| warden.forget(pid));
        let own = self.children.remove(&pid);
        if own.is_some() {
            if self.children.is_empty() { self.census.clear() } else { self.census.forget(pid) }
        }
        self.release(own.unwrap_or_default());
    }

    fn release(&mut self, own: Belongings) {
        self.spare_tethers.extend(own.tether.inspect(Tether::detach));
        // They are worth their descriptors only while several children are running.
        self.spare_tethers.truncate(limits::SPARE_TETHERS.min(self.children.len().saturating_sub(1)));
        let mut unneeded: Vec<PathBuf> = own.home.iter().map(|home| home.path.clone()).collect();
        if self.caches.has_arrears && !own.claims.is_empty() {
            drop(own.claims);
            unneeded.extend(self.caches.sweep());
        }
        self.helpers.extend(folders::remove(unneeded));
        if let Some(delegation) = &mut self.delegation {
            delegation.tidy(own.cgroup);
        }
    }
}

impl Drop for Launcher {
    /// A learner is nobody's child, so it is still running when all those have stopped.
    fn drop(&mut self) {
        if let Some(pid) = self.lessons.learner() {
            // Nobody would answer its system calls.
            self.warden = None;
            self.kill(-pid, libc::SIGTERM);
            process::wait_for_exit(pid, limits::KILL_TIMEOUT);
            self.kill_tree(pid);
            process::reap(pid);
            self.forget(pid);
        }
    }
}
