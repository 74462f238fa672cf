//! Starts servers without their launchers. `starter.rs` is the child's side. This is the gateway's: it holds a note for
//! each command, which that command's children fill and read, and says when to learn in the background.

mod asking;
pub mod errand;
mod overlay;
mod probe;
mod program;
pub mod starter;
mod unfinished;

use crate::config::command::Launch;
use crate::config::model::{Config, ServerConfig};
use crate::limits::{LEARNING_TIMEOUT, LESSON_RETRY, NOTES_FOR_CALLERS};
use crate::sys::note::Note;
use errand::Errand;
use program::Lesson;
use std::ffi::CString;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A caller's variables may choose another registry or version, so each set of them has its own.
struct LearnedServer {
    server: Rc<ServerConfig>,
    variables: Vec<CString>,
    note: Rc<Note>,
    begun: Instant,
    due: Instant,
}

/// A process that learns in the background. There is one at a time.
struct Learner {
    pid: i32,
    task: LearningTask,
    deadline: Option<Instant>,
}

pub struct LearningTask {
    pub server: Rc<ServerConfig>,
    pub note: Rc<Note>,
    pub errand: Errand,
}

/// Whether a starter with this note becomes the server, and not the launcher.
pub fn has_program(note: &Note) -> bool {
    matches!(Lesson::read(note), Lesson::Learned(_))
}

#[derive(Default)]
pub struct Lessons {
    subjects: Vec<LearnedServer>,
    learner: Option<Learner>,
    /// How long an answer serves.
    life: Duration,
}

impl Lessons {
    /// Forgets all that was learned. With `is_eager`, learning does not wait for a server's first child.
    pub fn begin(&mut self, config: &Config, is_eager: bool) {
        self.life = config.switches.launcher_refresh;
        let begun = Instant::now();
        let due = if is_eager { begun } else { begun + self.life };
        let servers = config.servers.iter().filter(|server| server.launch().is_some_and(|launch| launch.is_learned));
        let subject = |server: &Rc<ServerConfig>| {
            Some(LearnedServer {
                server: server.clone(),
                variables: Vec::new(),
                note: Rc::new(Note::new().ok()?),
                begun,
                due,
            })
        };
        self.subjects = servers.filter_map(subject).collect();
    }

    fn retry_pause(&self) -> Duration {
        LESSON_RETRY.min(self.life)
    }

    fn find(&self, launch: &Launch, variables: &[CString]) -> Option<&LearnedServer> {
        self.subjects.iter().find(|it| it.variables == variables && it.server.launch() == Some(launch))
    }

    /// The note for a new child, unless that is to run as written.
    pub fn note_for(&mut self, launch: &Launch, variables: &[CString]) -> Option<Rc<Note>> {
        if let Some(subject) = self.find(launch, variables) {
            return (!matches!(Lesson::read(&subject.note), Lesson::AsWritten)).then(|| subject.note.clone());
        }
        let server = self.find(launch, &[])?.server.clone();
        let note = Rc::new(Note::new().ok()?);
        // Those of callers come last, the oldest first.
        let oldest = self.subjects.partition_point(|subject| subject.variables.is_empty());
        if self.subjects.len() - oldest >= NOTES_FOR_CALLERS {
            self.subjects.remove(oldest);
        }
        let begun = Instant::now();
        let due = begun + self.life;
        self.subjects.push(LearnedServer { server, variables: variables.to_vec(), note: note.clone(), begun, due });
        Some(note)
    }

    /// What the server's children run in place of its launcher.
    pub fn program(&self, launch: &Launch) -> Option<String> {
        let mut subjects = self.subjects.iter().filter(|subject| subject.server.launch() == Some(launch));
        subjects.find_map(
            |it| if let Lesson::Learned(program) = Lesson::read(&it.note) { Some(program.path) } else { None },
        )
    }

    /// A child with this note has failed to start. Returns whether the command as written is still worth a try.
    pub fn give_up(&mut self, note: &Rc<Note>) -> bool {
        let pause = self.retry_pause();
        let was_learned = matches!(Lesson::read(note), Lesson::Learned(_));
        if let Some(subject) = self.subjects.iter_mut().find(|subject| Rc::ptr_eq(&subject.note, note)) {
            subject.due = subject.due.min(Instant::now() + pause);
            // Other children may still hold the old one.
            if let Ok(new) = Note::new() {
                Lesson::write(&new, None);
                subject.note = Rc::new(new);
            }
        }
        was_learned
    }

    pub fn next_due(&self) -> Option<Instant> {
        match &self.learner {
            Some(learner) => learner.deadline,
            None => self.subjects.iter().map(|subject| subject.due).min(),
        }
    }

    pub fn learner(&self) -> Option<i32> {
        self.learner.as_ref().map(|learner| learner.pid)
    }

    /// The learner, once, when it has taken too long.
    pub fn take_overdue(&mut self, now: Instant) -> Option<i32> {
        let learner = self.learner.as_mut()?;
        learner.deadline.take_if(|deadline| *deadline <= now).map(|_| learner.pid)
    }

    /// Unless it succeeds, it comes up again a little later.
    pub fn take_task(&mut self, now: Instant) -> Option<LearningTask> {
        let pause = self.retry_pause();
        self.subjects.retain(|subject| subject.variables.is_empty() || now < subject.due);
        let subject = self.subjects.iter_mut().find(|subject| subject.due <= now).filter(|_| self.learner.is_none())?;
        let is_first = subject.due == subject.begun;
        subject.due = now + pause;
        let server = subject.server.clone();
        Some(if is_first {
            LearningTask { server, note: subject.note.clone(), errand: Errand::Learn }
        } else {
            LearningTask { server, note: Rc::new(Note::new().ok()?), errand: Errand::Refresh }
        })
    }

    pub fn note_learner(&mut self, pid: i32, task: LearningTask, now: Instant) {
        self.learner = Some(Learner { pid, task, deadline: Some(now + LEARNING_TIMEOUT) });
    }

    /// For every process that has been reaped.
    pub fn forget(&mut self, pid: i32) {
        let Some(Learner { task, .. }) = self.learner.take_if(|learner| learner.pid == pid) else { return };
        let is_its = |subject: &&mut LearnedServer| match task.errand {
            Errand::Refresh => Rc::ptr_eq(&subject.server, &task.server) && subject.variables.is_empty(),
            Errand::Learn | Errand::Serve => Rc::ptr_eq(&subject.note, &task.note),
        };
        let Some(subject) = self.subjects.iter_mut().find(is_its) else { return };
        let now = Instant::now();
        if let Lesson::Learned(program) = Lesson::read(&task.note) {
            log::debug!("Server {} runs {:?}", subject.server.name, program.path);
            subject.note = task.note;
            subject.due = now + self.life;
        } else {
            log::debug!("The launcher of server {} did not say what it would start", subject.server.name);
            // Each failure in a row waits longer.
            subject.due = now + (now - subject.begun).max(LESSON_RETRY).min(self.life);
        }
    }
}
